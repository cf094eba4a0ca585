#pragma once

#include "math/ops.h"

namespace isobit::math {

/// The dtype that operands of these dtypes and these numbers promote to. Errors here and below name `op`.
DType common_dtype(std::string_view op, std::span<const DType> dtypes, std::span<const Scalar> scalars,
                   DType default_float = default_dtype());

struct Dtypes {
  /// The dtype that a scalar has to fit.
  DType common;
  /// The dtype that the operands are cast to.
  DType operand;
  DType scalar;
  DType result;
  /// Whether `operand` is a float or complex only by default, since no array is one.
  bool is_by_default = false;
};
Dtypes choose_dtypes(const ElementwiseOp& op, std::span<const DType> dtypes, std::span<const Scalar> scalars,
                     DType default_float = default_dtype());

/// Refuses to drop an imaginary part.
void check_cast(std::string_view op, DType from, DType to);

/// The dtype that holds a scalar as exactly as any does.
DType weak_dtype(const Scalar& scalar);

constexpr DType sum_dtype(DType dtype) { return is_inexact(dtype) ? dtype : is_unsigned(dtype) ? uint64 : int64; }
/// Whether `clip` casts its result back to the array's dtype `own`, after the bounds have promoted it to `clipped`.
constexpr bool clip_keeps(DType own, DType clipped) {
  return is_float(own) || (is_integer(own) && is_integer(clipped));
}

}  // namespace isobit::math
