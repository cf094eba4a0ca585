#pragma once

#include "math/ops.h"

// The dtype rules that arrays and kernels share. Each error names `op`.
namespace isobit::math {

/// What operands of these dtypes and these numbers promote to.
DType common_dtype(std::string_view op, std::span<const DType> dtypes, std::span<const Scalar> scalars,
                   DType default_float = default_dtype());

struct Dtypes {
  /// What a scalar has to fit.
  DType common;
  /// What the operands are cast to.
  DType operand;
  DType scalar;
  DType result;
  /// No array is a float or complex, and yet `operand` is.
  bool is_by_default = false;
};
Dtypes choose_dtypes(const ElementwiseOp& op, std::span<const DType> dtypes, std::span<const Scalar> scalars,
                     DType default_float = default_dtype());

/// Refuses to drop an imaginary part.
void check_cast(std::string_view op, DType from, DType to);

/// The dtype that holds a scalar as exactly as any does.
DType weak_dtype(const Scalar& scalar);

constexpr DType sum_dtype(DType dtype) { return is_inexact(dtype) ? dtype : is_unsigned(dtype) ? uint64 : int64; }
/// Whether `clip` casts what its bounds made of `own` back to that.
constexpr bool clip_keeps(DType own, DType clipped) {
  return is_float(own) || (is_integer(own) && is_integer(clipped));
}

}  // namespace isobit::math
