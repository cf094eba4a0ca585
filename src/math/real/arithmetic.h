#pragma once

#include "ir/builder.h"

// Arithmetic that is more than one primitive.
namespace isobit::math {

using ir::Value;

Value sign(Value x);
Value floor_divide(Value a, Value b);
Value remainder(Value a, Value b);
Value hypot(Value a, Value b);

/// Finds the k that brings max(|a|, |b|) / 2^k near 2^`aim`, or as near as it can while 2^-k stays normal.
Value common_exponent(Value a, Value b, int aim = 0);

}  // namespace isobit::math
