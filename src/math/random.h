#pragma once

#include <array>

#include "math/ops.h"

// Random numbers as functions of a uint64 key and a uint64 index. docs/random.md gives the mapping.
namespace isobit::math {

/// Philox4x32-10. Each 32-bit word lies in the low half of a uint64, whose high half means nothing.
using PhiloxBlock = std::array<Value, 4>;
PhiloxBlock philox(Value key, PhiloxBlock counter);
/// The counter's third word, which keeps apart what one key gives.
enum class Use : std::uint8_t { values, keys, gamma, second_gamma, counts };
/// Makes a uint64 of two words of a block.
Value joined(Value low, Value high);

// These take unsigned words as wide as the dtype.
/// Gives a float in (0, 1], from all but the last bit.
Value open_fraction(Value word, DType dtype);
/// Gives a normal value.
Value box_muller(Value for_radius, Value for_angle, DType dtype);

// Ops on a key and an int64 index. Those that take the dtype of a draw refuse one that they cannot give.
extern const ElementwiseOp split_op;
const ElementwiseOp& bits_op(DType dtype);
/// Gives floats in [0, 1).
const ElementwiseOp& uniform_op(DType dtype);
const ElementwiseOp& normal_op(DType dtype);
/// Gives a uint64 below its third operand, where 0 stands for 2^64.
const ElementwiseOp& integers_op(DType dtype);

/// Rounds to the nearest value of a float dtype.
inline double rounded(double x, DType dtype) { return decode_float(encode_float(x, dtype), dtype); }
/// Each throws if a draw of this dtype cannot cover [low, high).
void check_uniform_range(double low, double high, DType dtype);
void check_integers_range(__int128 low, __int128 high, DType dtype);

}  // namespace isobit::math
