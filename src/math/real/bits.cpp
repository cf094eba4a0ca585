#include "math/real/bits.h"

#include "math/cast.h"

namespace isobit::math {
namespace {

Value shifts_within(Value count) { return bits(count) < bit_width(count.dtype()); }

}  // namespace

Value negative(Value x) { return is_narrow_float(x.dtype()) ? bitcast(bits(x) ^ sign_bit(x.dtype()), x.dtype()) : -x; }

Value absolute(Value x) {
  return is_narrow_float(x.dtype()) ? bitcast(bits(x) & (sign_bit(x.dtype()) - 1), x.dtype()) : abs(x);
}

Value copysign(Value magnitude, Value sign) {
  const uint64_t bit = sign_bit(sign.dtype());
  return bitcast((bits(magnitude) & (bit - 1)) | (bits(sign) & bit), sign.dtype());
}

Value signbit(Value x) {
  if (x.dtype() == bool_) return x.like(false);
  return is_float(x.dtype()) ? bits(x) >= sign_bit(x.dtype()) : x < 0;
}

Value nextafter(Value from, Value toward) {
  const DType dtype = from.dtype();
  const Value a = cast(from, widened(dtype));
  const Value b = cast(toward, widened(dtype));
  const Value word = bits(from);
  const Value away_from_zero = (bits(toward) & sign_bit(dtype)) | 1;
  const Value step = select(a == 0, away_from_zero, select((a < b) ^ (a < 0), word + 1, word - 1));
  return bitcast(select(is_nan(a) | is_nan(b), nan_bits(dtype), select(a == b, bits(toward), step)), dtype);
}

Value shift_left(Value x, Value count) {
  return select(shifts_within(count), x << (count & (bit_width(x.dtype()) - 1)), 0);
}

Value shift_right(Value x, Value count) {
  const Value is_within = shifts_within(count);
  const Value shifted = x >> select(is_within, count, bit_width(x.dtype()) - 1);
  return is_signed(x.dtype()) ? shifted : select(is_within, shifted, 0);
}

Value high_product(Value a, Value b) {
  const int half = bit_width(a.dtype()) / 2;
  const uint64_t mask = low_bits(half);
  const auto product = [&](Value x, Value y) { return half == 32 ? mul_halves(x, y) : (x & mask) * (y & mask); };
  const Value lower = product(a >> half, b) + (product(a, b) >> half);
  const Value upper = product(a, b >> half) + (lower & mask);
  return product(a >> half, b >> half) + (lower >> half) + (upper >> half);
}

}  // namespace isobit::math
