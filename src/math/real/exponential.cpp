#include <cmath>
#include <numbers>
#include <vector>

#include "math/real/coefficients.h"
#include "math/real/functions.h"

// Each function takes a multiple of ln 2 out of its argument: x = k·ln 2 + r, with |r| ≤ ½·ln 2.
namespace isobit::math {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

constexpr double tanh_series_limit = 0.625;

/// The integer k nearest to x·factor, with its bits ready to be those of 2^(k + offset).
Integer nearest_exponent(Value x, double factor, int offset = 0) {
  return nearest_integer(x, factor, exponent_bias(x.dtype()) + offset);
}

Value power_of(const Integer& k) {
  const DType dtype = k.as_float.dtype();
  return bitcast(k.low_bits << fraction_bits(dtype), dtype);
}

Value minus_multiple_of_ln2(Value x, Value k) {
  const std::span<const double> parts = coefficients::ln2.like(x);
  return fma(k, -parts[1], fma(k, -parts[0], x));
}

/// Does the same in twice the precision, so its rounding error is negligible.
Wide minus_multiple_of_ln2(Wide x, Value k) {
  const std::span<const double> parts = coefficients::ln2.like(k);
  return ordered_sum(fma(k, -parts[0], x.high), x.low.exists() ? fma(k, -parts[1], x.low) : k * -parts[1]);
}

Value exp_near_zero(Value r) { return fma(fma(polynomial(r, coefficients::exp), r, 1), r, 1); }

/// exp(r)·2^k, for a function that doubles each time that x grows by `doubling`.
Value exp_from_parts(Value x, double doubling, Value r, const Integer& k) {
  const Value significand = exp_near_zero(r);
  const Value is_normal = abs(x) < (exponent_bias(x.dtype()) - 2) * doubling;
  return unless_rare(never_nan(significand * power_of(k)), !is_normal, [&] {
    const double limit = exp_limit(x.dtype()) / ln2 * doubling;
    return select(x < -limit, 0, select(x > limit, HUGE_VAL, scale(significand, small_to_integer(k.as_float))));
  });
}

/// Every other coefficient, from the one of order `first`.
std::vector<double> alternate(std::span<const double> coefficients, int first) {
  std::vector<double> picked;
  for (int order = first; order < length(coefficients); order += 2) picked.push_back(coefficients[order]);
  return picked;
}

/// 2^-k, or a number that is as good as zero beside 1.
Value inverse_power(Value k, DType dtype) { return power_of_two(-min(k, 3 * fraction_bits(dtype)), dtype); }

}  // namespace

double exp_limit(DType dtype) { return (exponent_bias(dtype) + fraction_bits(dtype) + 2) * ln2; }

Exponential exponential(Wide x) {
  const Value k = nearest_integer(x.high, log2e).as_float;
  const auto [r, r_low] = minus_multiple_of_ln2(x, k);
  const Value tail = fma(polynomial(r, coefficients::expm1), r * r, fma(r_low, r, r_low));
  return {ordered_sum(r, tail), small_to_integer(k)};
}

Hyperbolic hyperbolic(Value x) {
  const Value k = nearest_integer(x, log2e).as_float;
  const auto [r, r_low] = minus_multiple_of_ln2(Wide{x}, k);
  const Value square = r * r;
  const std::span<const double> series = coefficients::expm1.like(x);
  const Value cosh_tail = fma(polynomial(square, alternate(series, 0)), square, r * r_low);
  const Value sinh_tail = fma(polynomial(square, alternate(series, 1)), square * r, r_low);
  const Value exponent = small_to_integer(k);

  // exp(r) + w·exp(-r) = (1 + w)·cosh(r) + (1 - w)·sinh(r), and nothing cancels in that when k is 0.
  const auto combine = [&, r = r](Value w) {
    const Wide head = ordered_sum(x.like(1), w) + ordered_sum(r, -w * r);
    return ordered_sum(head.high, fma(1 + w, cosh_tail, fma(1 - w, sinh_tail, head.low)));
  };
  const Value weight = inverse_power(2 * exponent, x.dtype());
  return {combine(-weight), combine(weight), exponent - 1};
}

Value exp(Value x) {
  const Integer k = nearest_exponent(x, log2e);
  return exp_from_parts(x, ln2, minus_multiple_of_ln2(x, k.as_float), k);
}

Value exp2(Value x) {
  const Integer k = nearest_exponent(x, 1);
  const Value fraction = x - k.as_float;
  const Wide factor = wide_constant(coefficients::ln2, x);
  return exp_from_parts(x, 1, fma(fraction, factor.high, fraction * factor.low), k);
}

Value expm1(Value x) {
  const DType dtype = x.dtype();
  const double rounds_to_minus_one = -(fraction_bits(dtype) + 3) * ln2;
  const auto [excess, k] = exponential({min(max(x, rounds_to_minus_one), exp_limit(dtype))});
  const Wide unscaled = exact_sum(x.like(1), -inverse_power(k, dtype)) + excess;
  return select(x == 0, x, scale(unscaled.high, k));
}

Value sigmoid(Value x) {
  // exp(-|x|) cannot overflow, and keeps the digits of a tiny result.
  const Value negative = max(-abs(x), -exp_limit(x.dtype()));
  const Integer k = nearest_exponent(negative, log2e, 64);
  const Value e = exp_near_zero(minus_multiple_of_ln2(negative, k.as_float)) * power_of(k) * 0x1p-64;
  return select(x < 0, e, 1) / (1 + e);
}

Value erf(Value x) {
  // erf(a) = 1 - exp(-t), where t is so smooth a function of a that one polynomial serves until erf rounds to 1.
  const bool is_single = x.dtype() == float32;
  const Value a = min(abs(x), is_single ? 4 : 6);
  const Value t = fma(polynomial(a, coefficients::erf), a, a);
  const Integer k = nearest_exponent(t, -log2e);
  // The float32 nearest to ln 2 happens to be near enough.
  const Value r = is_single ? fma(k.as_float, ln2, t) : minus_multiple_of_ln2(t, -k.as_float);
  const Value decay = fma(polynomial(r, coefficients::decay), r * r, r);
  const Value power = power_of(k);
  return with_sign_of(fma(power, decay, 1 - power), x);
}

Value sinh(Value x) {
  const Hyperbolic both = hyperbolic(min(abs(x), exp_limit(x.dtype())));
  return with_sign_of(scale(both.sinh.high, both.exponent), x);
}

Value cosh(Value x) {
  const Hyperbolic both = hyperbolic(min(abs(x), exp_limit(x.dtype())));
  return scale(both.cosh.high, both.exponent);
}

Value tanh(Value x) {
  // tanh(20) rounds to 1.
  const Value a = min(abs(x), 20);
  const Value twice = a + a;
  const Integer k = nearest_exponent(twice, log2e);
  const Value elsewhere = 1 - 2 / fma(exp_near_zero(minus_multiple_of_ln2(twice, k.as_float)), power_of(k), 1);
  return with_sign_of(select(a < tanh_series_limit, odd_polynomial(a, coefficients::tanh), elsewhere), x);
}

Value tanh_of_mostly_small(Value x) {
  return unless_rare(odd_polynomial(x, coefficients::tanh), !(abs(x) < tanh_series_limit), [&] { return tanh(x); });
}

}  // namespace isobit::math
