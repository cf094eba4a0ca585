#include "math/arithmetic.h"

#include <cmath>

namespace isobit::math {
namespace {

struct Division {
  Value quotient;
  Value remainder;
};

Value floor_of(Value x) {
  // Adding this leaves no room for a fraction. Floats at least this large are integers already.
  const double shift = std::ldexp(1.0, fraction_bits(x.dtype()));
  const Value nearest = ((abs(x) + shift) - shift) * unit_with_sign_of(x);
  return select(abs(x) < shift, select(nearest > x, nearest - 1, nearest), x);
}

/// C's fmod, by long division. Every step is exact.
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
  const Value below = floor_of(near);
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

}  // namespace

Value negative(Value x) { return is_half(x.dtype()) ? bitcast(bits(x) ^ sign_bit(x.dtype()), x.dtype()) : -x; }

Value absolute(Value x) {
  return is_half(x.dtype()) ? bitcast(bits(x) & (sign_bit(x.dtype()) - 1), x.dtype()) : abs(x);
}

Value sign(Value x) {
  // Adding zero turns -0 into +0 and any NaN into the canonical one.
  const Value rest = is_unsigned(x.dtype()) ? x : select(x < 0, -1, x);
  return select(x > 0, 1, rest) + 0;
}

Value floor_divide(Value a, Value b) { return divide(a, b).quotient; }
Value remainder(Value a, Value b) { return divide(a, b).remainder; }

Value unit_with_sign_of(Value x) {
  const DType dtype = x.dtype();
  return bitcast((number_bits(x, bits_dtype(dtype)) & sign_bit(dtype)) | encode_float(1, dtype), dtype);
}

}  // namespace isobit::math
