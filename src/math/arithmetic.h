#pragma once

#include "ir/builder.h"

// The exact ops that are more than one primitive.
namespace isobit::math {

using ir::Value;

/// These two also take 16-bit floats, whose other bits they keep.
Value negative(Value x);
Value absolute(Value x);

Value sign(Value x);
Value floor_divide(Value a, Value b);
Value remainder(Value a, Value b);

/// 1 or -1, by the sign bit of a float; unspecified for NaN.
Value unit_with_sign_of(Value x);

}  // namespace isobit::math
