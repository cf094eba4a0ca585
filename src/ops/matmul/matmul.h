#pragma once

#include <vector>

#include "isobit/products.h"

namespace isobit::ops {

/// A product before its last step.
struct ProductSums {
  /// One array of sums, or for complex operands four: RR, II, RI and IR.
  std::vector<Array> parts;
  DType result;

  Array finish() const;
};

ProductSums matmul_sums(const Array& a, const Array& b, const ProductOptions& options);

}  // namespace isobit::ops
