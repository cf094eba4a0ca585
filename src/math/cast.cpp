#include "math/number.h"

namespace isobit::math {
namespace {

// Rounding twice can differ from rounding once. It cannot when the first rounding is "to odd": truncate, and set the
// last bit if anything was lost. So 16-bit floats are reached through a float32 rounded that way.

Value double_to_odd_float(Value x) {
  const Value nearest = convert(x, float32);
  const Value back = convert(nearest, float64);
  const Value word = number_bits(nearest, uint32);
  const Value truncated = select(abs(back) > abs(x), word - 1, word);
  return select((back < x) | (back > x), bitcast(truncated | 1, float32), nearest);
}

Value integer_to_odd_float(Value x) {
  // Keeping 13 to 24 bits is exact in float32, and leaves two beyond a 16-bit float's 11.
  const Value magnitude = bits(abs(x));
  Value lost = magnitude.like(0);
  for (int width = 24; width < bit_width(x.dtype()); width += 12) {
    lost = select((magnitude >> width) != 0, magnitude.like(low_bits(width - 12)), lost);
  }
  const Value exact = convert((magnitude | ((magnitude & lost) + lost)) & ~lost, float32);
  return is_signed(x.dtype()) ? select(x < 0, -exact, exact) : exact;
}

Value to_narrow_float(Value x, DType to) {
  if (x.dtype() == float64) return convert(double_to_odd_float(x), to);
  if (is_integer(x.dtype()) && itemsize(x.dtype()) >= 4) return convert(integer_to_odd_float(x), to);
  return convert(cast(x, float32), to);
}

Value float_to_integer(Value x, DType to) {
  const double above = past_range(to);
  const double least = is_signed(to) ? -above : 0.0;
  const Value fitting = select((x > least) & (x < above), x, 0);
  const Value truncated = convert(convert(fitting, itemsize(to) < 4 ? int32 : to), to);
  const Value floored = select(x <= least, truncated.like_bits(lowest_bits(to)), truncated);
  return select(x >= above, truncated.like_bits(highest_bits(to)), floored);
}

}  // namespace

Value cast(Value x, DType to) {
  const DType from = x.dtype();
  if (from == to) return x;
  if (from == bool_) return select(x, x.builder().constant({to}, 1), 0);
  if (is_narrow_float(from)) return cast(convert(x, float32), to);
  if (to == bool_) return x != 0;
  if (is_narrow_float(to)) return to_narrow_float(x, to);
  if (is_float(from) && is_integer(to)) return float_to_integer(x, to);
  // Vector units convert from 32-bit integers, but not from narrower ones.
  if (is_float(to) && itemsize(from) < 4) return convert(convert(x, int32), to);
  return convert(x, to);
}

Number cast(const Number& x, DType to) {
  const Number parts = per_part([&](Value part) { return cast(part, part_dtype(to)); }, x);
  if (x.is_complex() == is_complex(to)) return parts;
  return x.is_complex() ? Number{parts.real | parts.imag} : Number{parts.real, parts.real.like(0)};
}

}  // namespace isobit::math
