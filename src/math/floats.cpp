#include "math/floats.h"

#include <cmath>

namespace isobit::math {
namespace {

/// Adding this to a small number rounds it to an integer, which it leaves in the low bits.
double rounding_shift(DType dtype) { return std::ldexp(1.5, fraction_bits(dtype)); }

}  // namespace

Value polynomial(Value x, std::span<const double> coefficients) {
  Value sum = x.like(coefficients.back());
  for (int order = length(coefficients) - 2; order >= 0; --order) sum = fma(sum, x, coefficients[order]);
  return sum;
}

Value odd_polynomial(Value x, const Terms& coefficients) {
  const Value square = x * x;
  return fma(polynomial(square, coefficients), square * x, x);
}

double precision_power(Value x, double share) {
  return std::ldexp(1.0, static_cast<int>(share * (fraction_bits(x.dtype()) + 1)));
}

Value is_finite(Value x) { return abs(x) < HUGE_VAL; }
Value is_infinite(Value x) { return abs(x) == HUGE_VAL; }

Value word_of(Value x) { return number_bits(x, signed_of_size(itemsize(x.dtype()))); }
Value never_nan(Value x) { return bitcast(word_of(x), x.dtype()); }

Value flip_sign(Value x, Value word) {
  return bitcast(word_of(x) ^ (word & word.like_bits(sign_bit(x.dtype()))), x.dtype());
}

Value with_sign_of(Value magnitude, Value x) { return canonical(flip_sign(magnitude, word_of(x))); }

Integer nearest_integer(Value x, double factor, int offset) {
  const double shift = rounding_shift(x.dtype()) + offset;
  const Value shifted = fma(x, factor, shift);
  return {shifted - shift, word_of(shifted)};
}

Value small_to_integer(Value x) {
  const double shift = rounding_shift(x.dtype());
  return word_of(x + shift) - encode_float(shift, x.dtype());
}

Value small_to_float(Value k, DType dtype) {
  if (dtype == float32) return convert(k, dtype);
  return bitcast(k + encode_float(rounding_shift(dtype), dtype), dtype) - rounding_shift(dtype);
}

Value power_of_two(Value k, DType dtype) { return bitcast((k + exponent_bias(dtype)) << fraction_bits(dtype), dtype); }

Value scale(Value x, Value k) {
  const Value half = k >> 1;
  return x * power_of_two(half, x.dtype()) * power_of_two(k - half, x.dtype());
}

}  // namespace isobit::math
