#include <cmath>

#include "math/number.h"
#include "math/real/functions.h"

namespace isobit::math {
namespace {

struct Division {
  Value quotient;
  Value remainder;
};

/// Gives 1 or -1 by the sign bit of a float, and either for NaN.
Value unit_with_sign_of(Value x) { return flip_sign(x.like(1), word_of(x)); }

/// Computes C's fmod by long division, in which every step is exact.
Value truncated_remainder(Value a, Value b) {
  const Value divisor = abs(b);
  const Value is_defined = (abs(a) < HUGE_VAL) & (divisor > 0);
  const ir::Variable rest(select(is_defined, abs(a), a.like(NAN)));
  const ir::Variable multiple(divisor);
  ir::Builder& builder = a.builder();

  Value goes_on;
  builder.while_loop([&] { return any(goes_on = multiple.get() * 2 <= rest.get()); },
                     [&] { multiple.set(select(goes_on, multiple.get() * 2, multiple.get())); });
  builder.while_loop([&] { return any(goes_on = rest.get() >= divisor); },
                     [&] {
                       const Value step = multiple.get();
                       rest.set(select(goes_on & (rest.get() >= step), rest.get() - step, rest.get()));
                       multiple.set(step * 0.5);
                     });
  return rest.get() * unit_with_sign_of(a);
}

Division divide_floats(Value a, Value b) {
  const Value rest = truncated_remainder(a, b);
  const Value overshot = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0));
  const Value whole = (a - rest) / b;
  // This is within rounding error of an integer, so snap to it.
  const Value near = select(overshot, whole - 1, whole);
  const Value below = floor(near);
  const Value snapped = select(near - below > 0.5, below + 1, below);
  const Value ratio = a / b;
  return {.quotient = select(b == 0, ratio, select(near == 0, unit_with_sign_of(ratio) * 0, snapped)),
          .remainder = select(rest == 0, unit_with_sign_of(b) * 0, select(overshot, rest + b, rest))};
}

Division divide_integers(Value a, Value b) {
  if (!is_signed(a.dtype())) {
    const Value divisor = max(b, 1);
    return {.quotient = select(b == 0, 0, a / divisor), .remainder = a % divisor};
  }
  // Hardware traps on 0, and on the least integer over -1. For both, the quotient is a·b.
  const Value traps = (b == 0) | (b == -1);
  const Value divisor = select(traps, 1, b);
  const Value quotient = a / divisor;
  const Value rest = a - quotient * divisor;
  const Value overshot = (rest != 0) & ((rest ^ b) < 0);
  return {.quotient = select(traps, a * b, select(overshot, quotient - 1, quotient)),
          .remainder = select(overshot, rest + b, rest)};
}

Division divide(Value a, Value b) { return is_float(a.dtype()) ? divide_floats(a, b) : divide_integers(a, b); }

/// `adjust` takes |x| and the integer nearest to that, and gives the size of the result.
Value to_whole(Value x, const auto& adjust) {
  if (!is_float(x.dtype())) return x;
  // Adding this leaves no room for a fraction. Floats at least this large are integers already.
  const double shift = std::ldexp(1.0, fraction_bits(x.dtype()));
  const Value size = abs(x);
  return with_sign_of(adjust(size, select(size < shift, (size + shift) - shift, size)), x);
}

Value down(Value size, Value nearest) { return select(nearest > size, nearest - 1, nearest); }
Value up(Value size, Value nearest) { return select(nearest < size, nearest + 1, nearest); }

Value shifts_within(Value count) { return bits(count) < bit_width(count.dtype()); }

}  // namespace

Value sign(Value x) {
  // Adding zero turns -0 into +0 and any NaN into the canonical one.
  const Value rest = is_unsigned(x.dtype()) ? x : select(x < 0, -1, x);
  return select(x > 0, 1, rest) + 0;
}

Value floor_divide(Value a, Value b) { return divide(a, b).quotient; }
Value remainder(Value a, Value b) { return divide(a, b).remainder; }

Value hypot(Value a, Value b) {
  const Value exponent = common_exponent(a, b);
  const Value factor = power_of_two(-exponent, a.dtype());
  const Value is_first = abs(a) > abs(b);
  const Value greater = select(is_first, a, b) * factor;
  const Value lesser = select(is_first, b, a) * factor;
  const Value root = sqrt(fma(greater, greater, lesser * lesser)) * power_of_two(exponent, a.dtype());
  return select(is_infinite(a) | is_infinite(b), HUGE_VAL, root);
}

Value common_exponent(Value a, Value b, int aim) {
  const DType dtype = a.dtype();
  const int bias = exponent_bias(dtype);
  const Value field = max(word_of(a) & infinity_bits(dtype), word_of(b) & infinity_bits(dtype)) >> fraction_bits(dtype);
  return min(max(field - (bias + aim), 1 - bias), bias - 1);
}

Value round(Value x) {
  return to_whole(x, [](Value /*size*/, Value nearest) { return nearest; });
}

Value floor(Value x) {
  return to_whole(x, [&](Value size, Value nearest) { return select(x < 0, up(size, nearest), down(size, nearest)); });
}

Value ceil(Value x) {
  return to_whole(x, [&](Value size, Value nearest) { return select(x < 0, down(size, nearest), up(size, nearest)); });
}

Value trunc(Value x) { return to_whole(x, down); }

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
