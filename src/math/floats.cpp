#include "math/floats.h"

#include <cmath>

namespace isobit::math {
namespace {

/// Adding this to a small number rounds it to an integer, which it leaves in the low bits.
double rounding_shift(DType dtype) { return std::ldexp(1.5, fraction_bits(dtype)); }

Value low_or_zero(Wide x) { return x.low.exists() ? x.low : x.high.like(0); }
Value plus_low(Value sum, Wide x) { return x.low.exists() ? sum + x.low : sum; }

}  // namespace

Value polynomial(Value x, std::span<const double> coefficients) {
  Value sum = x.like(coefficients.back());
  for (int order = length(coefficients) - 2; order >= 0; --order) sum = fma(sum, x, coefficients[order]);
  return sum;
}

Value odd_polynomial(Value x, const Coefficients& coefficients) {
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

Wide wide_constant(const Coefficients& parts, Value x) { return {x.like(parts.like(x)[0]), x.like(parts.like(x)[1])}; }

Wide exact_sum(Value a, Value b) {
  const Value sum = a + b;
  const Value share_of_b = sum - a;
  return {sum, (a - (sum - share_of_b)) + (b - share_of_b)};
}

Wide ordered_sum(Value larger, Value smaller) {
  const Value sum = larger + smaller;
  return {sum, (larger - sum) + smaller};
}

Wide exact_product(Value a, Value b) {
  const Value product = a * b;
  return {product, fma(a, b, -product)};
}

Wide operator+(Wide a, Wide b) {
  const Wide sum = exact_sum(a.high, b.high);
  return ordered_sum(sum.high, plus_low(plus_low(sum.low, a), b));
}

Wide operator-(Wide a, Wide b) { return a + Wide{-b.high, b.low.exists() ? -b.low : b.low}; }

Wide operator*(Wide a, Wide b) {
  auto [high, low] = exact_product(a.high, b.high);
  if (a.low.exists()) low = fma(a.low, b.high, low);
  if (b.low.exists()) low = fma(a.high, b.low, low);
  return ordered_sum(high, low);
}

Wide operator/(Wide a, Wide b) {
  const Value quotient = a.high / b.high;
  const Value rest = plus_low(fma(-quotient, b.high, a.high), a);
  return ordered_sum(quotient, (b.low.exists() ? fma(-quotient, b.low, rest) : rest) / b.high);
}

Wide sqrt(Wide x) {
  const Value root = sqrt(x.high);
  return ordered_sum(root, plus_low(fma(-root, root, x.high), x) / select(root == 0, 1, root + root));
}

Wide times_exactly(Wide x, ir::Input factor) { return {x.high * factor, x.low.exists() ? x.low * factor : x.low}; }

Wide select(Value condition, Wide a, Wide b) {
  return {select(condition, a.high, b.high), select(condition, low_or_zero(a), low_or_zero(b))};
}

}  // namespace isobit::math
