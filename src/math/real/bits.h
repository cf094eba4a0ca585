#pragma once

#include "ir/builder.h"

// The ops that work on a number's bits. They take 16-bit floats as they are.
namespace isobit::math {

using ir::Value;

Value negative(Value x);
Value absolute(Value x);
Value copysign(Value magnitude, Value sign);
Value signbit(Value x);
Value nextafter(Value from, Value toward);

/// A count that is negative or at least the width shifts every bit out.
Value shift_left(Value x, Value count);
Value shift_right(Value x, Value count);

/// The upper word of the product of two unsigned words of 32 or 64 bits.
Value high_product(Value a, Value b);

}  // namespace isobit::math
