#pragma once

#include "math/ops.h"

namespace isobit::math {

/// A complex number to the power of an integer of any dtype, by repeated squaring.
extern const ElementwiseOp whole_power_op;

/// The exponent of a power of `dtype`, as an integer, if it is a whole number that 64 bits hold.
std::optional<Scalar> whole_exponent(const Scalar& exponent, DType dtype);

}  // namespace isobit::math
