#pragma once

#include "ir/builder.h"

// Arithmetic that is more than one primitive.
namespace isobit::math {

using ir::Value;

Value sign(Value x);
Value floor_divide(Value a, Value b);
Value remainder(Value a, Value b);
Value hypot(Value a, Value b);

/// The k for which the greater of two floats, over 2^k, is near 2^`aim`, or as near as a normal 2^-k can bring it.
Value common_exponent(Value a, Value b, int aim = 0);

}  // namespace isobit::math
