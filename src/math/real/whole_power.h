#pragma once

#include "math/ops.h"

namespace isobit::math {

/// Raises a complex number to an integer power by repeated squaring.
extern const ElementwiseOp whole_power_op;

/// Returns the exponent as an integer if, once rounded to `dtype`, it is a whole number that fits 64 bits.
std::optional<Scalar> whole_exponent(const Scalar& exponent, DType dtype);

}  // namespace isobit::math
