#pragma once

#include <functional>
#include <vector>

#include "isobit/products.h"
#include "mma/orders.h"

namespace isobit::ops {

/// A matmul before its last step.
struct MatmulAccumulators {
  /// One array of accumulators, or for complex operands four: RR, II, RI and IR.
  std::vector<Array> parts;
  DType result;

  Array finish() const;
};

MatmulAccumulators matmul_accumulators(const Array& a, const Array& b, const ProductOptions& options);

/// The checked dtypes and order of one call.
struct Multiplier {
  Multiplier(std::string_view of_op, const Array& a, const Array& b, const ProductOptions& options);

  /// Calls `multiply` with the operands as a matmul reads them, or with each pair of their real and imaginary parts.
  MatmulAccumulators accumulators(const Array& a, const Array& b,
                                  const std::function<Array(const Array&, const Array&)>& multiply) const;
  /// Records the sums over the last axis of two real operands, which broadcast together.
  Array contract(const Array& a, const Array& b) const;

  std::string_view op;
  DType common;
  DType result;
  DType accumulator;
  const mma::Order* order;
};

}  // namespace isobit::ops
