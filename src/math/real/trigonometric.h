#pragma once

#include "math/real/wide.h"

namespace isobit::math {

Value sin(Value x);
Value cos(Value x);
Value tan(Value x);
Value asin(Value x);
Value acos(Value x);
Value atan(Value x);
Value atan2(Value y, Value x);

/// A shorter `sin`, for an x that is known to lie within a few turns of zero.
Value sin_of_small(Value x);

/// Both are NaN unless x is finite. The sine of a zero keeps its sign.
struct Circular {
  Wide sin;
  Wide cos;
};
Circular circular(Value x);

/// atan2(|y|, x), to about an ULP.
Wide upper_angle(Value y, Value x);

}  // namespace isobit::math
