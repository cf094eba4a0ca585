#pragma once

#include <array>

#include "ir/builder.h"

// Random numbers as functions of a uint64 key and a uint64 index. docs/random.md gives the mapping.
namespace isobit::math {

using ir::Value;

/// Philox4x32-10. Each 32-bit word lies in the low half of a uint64, whose high half means nothing.
using Block = std::array<Value, 4>;
Block philox(Value key, Block counter);

/// The key that `split` puts at this index.
Value derived_key(Value key, Value index);

/// uint32 or uint64.
Value random_bits(Value key, Value index, DType dtype);

/// float32 or float64: in [0, 1), and with mean 0 and variance 1.
Value random_fraction(Value key, Value index, DType dtype);
Value random_normal(Value key, Value index, DType dtype);

/// A uint64 below `count`, where a count of 0 stands for 2^64.
Value random_below(Value key, Value index, Value count);

}  // namespace isobit::math
