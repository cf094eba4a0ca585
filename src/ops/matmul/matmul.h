#pragma once

#include <vector>

#include "isobit/products.h"

namespace isobit::ops {

/// A matmul before its last step.
struct MatmulAccumulators {
  /// One array of accumulators, or for complex operands four: RR, II, RI and IR.
  std::vector<Array> parts;
  DType result;

  Array finish() const;
};

MatmulAccumulators matmul_accumulators(const Array& a, const Array& b, const ProductOptions& options);

}  // namespace isobit::ops
