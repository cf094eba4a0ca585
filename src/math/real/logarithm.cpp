#include <cmath>
#include <numbers>

#include "math/real/coefficients.h"
#include "math/real/functions.h"

namespace isobit::math {
namespace {

/// A normal number as (1 + f) · 2^k.
struct Factored {
  Value f;
  Value k;
};

/// 1 + f lies between `least` and twice that.
Factored factor(Value x, double least) {
  const DType dtype = x.dtype();
  const Value word = word_of(x);
  const Value k = (word - encode_float(least, dtype)) >> fraction_bits(dtype);
  return {bitcast(word - (k << fraction_bits(dtype)), dtype) - 1, k};
}

Value plus_exponent(Value k, DType dtype, Value exponent) {
  return exponent.exists() ? small_to_float(k, dtype) + exponent : small_to_float(k, dtype);
}

/// log(x) = k·ln 2 + log((2 + t) / (2 - t)), with |t| < 0.35. The series of the second term has odd powers alone.
struct Ratio {
  Value k;
  Value t;
  Value t_low;

  Ratio(Wide x, Value exponent) {
    const DType dtype = x.high.dtype();
    const Factored factored = factor(x.high, std::numbers::sqrt2 / 2);
    Wide f{factored.f};
    if (x.low.exists()) f = ordered_sum(f.high, x.low * power_of_two(-min(factored.k, exponent_bias(dtype)), dtype));
    const Value inverse = 1 / fma(f.high, 0.5, 1);
    k = plus_exponent(factored.k, dtype, exponent);
    t = f.high * inverse;
    const Value rest = fma(t, f.high * -0.5, f.high - t);
    t_low = (f.low.exists() ? fma(f.low, inverse, rest) : rest) * inverse;
  }

  /// k·ln 2 + head + tail, where the head is about t and the tail is far smaller.
  Wide total(Value head, Value tail) const {
    const Wide ln2 = wide_constant(coefficients::short_ln2, t);
    const Wide sum = ordered_sum(k * ln2.high, head);
    return ordered_sum(sum.high, sum.low + fma(k, ln2.low, tail));
  }
};

/// It is ten bits more accurate than `wide_log`, since a power multiplies its error by up to `exp_limit`.
Wide finer_log(Value x, Value exponent) {
  const Ratio ratio({x}, exponent);
  const Value t = ratio.t;
  const Wide square = exact_product(t, t);
  const Wide cube = square * Wide{t};
  const Wide second = cube * wide_constant(coefficients::twelfth, t);
  const Wide head = ordered_sum(t, second.high);
  const Value slope = fma(fma(square.high, 1.0 / 16, 0.25), square.high, 1);
  const Value small = fma(ratio.t_low, slope, head.low + second.low);
  return ratio.total(head.high,
                     fma(polynomial(square.high, coefficients::log_ratio_rest), square.high * cube.high, small));
}

Value natural_log(Value x, Value exponent) {
  if (x.dtype() == float64) return wide_log({x}, exponent).high;
  // In float32, a polynomial with no division is short enough.
  const auto [f, k] = factor(x, 2.0 / 3);
  const Value of_significand = fma(polynomial(f, coefficients::log) * f, f, f);
  return fma(plus_exponent(k, float32, exponent), std::numbers::ln2, of_significand);
}

/// Extends a logarithm of normal numbers, which takes the arguments of `wide_log`, to all floats.
Value extended(Value x, const auto& of_normal) {
  const DType dtype = x.dtype();
  const uint64_t least_normal = uint64_t{1} << fraction_bits(dtype);
  const Value is_not_normal = bits(word_of(x)) - least_normal >= infinity_bits(dtype) - least_normal;
  return unless_rare(never_nan(of_normal(x, Value())), is_not_normal,
                     [&] { return with_log_specials(x, of_normal(x * 0x1p64, x.like(-64))); });
}

Value log_in_base(Value x, const Coefficients& log_of_e) {
  return extended(x, [&](Value normal, Value exponent) {
    return (wide_log({normal}, exponent) * wide_constant(log_of_e, x)).high;
  });
}

/// log(a + sqrt(a² + offset)). For a large a the square could overflow, and the root is a.
Value log_of_sum_with_root(Value a, int offset) {
  const Wide sum = Wide{a} + sqrt(exact_product(a, a) + Wide{a.like(offset)});
  const Value is_large = a > precision_power(a, 0.75);
  return select(a < HUGE_VAL, wide_log(select(is_large, {a}, sum), select(is_large, a.like(1), 0)).high, a);
}

/// Below this size, an odd function with a slope of 1 rounds to its argument.
Value is_tiny(Value a) { return a < precision_power(a, -0.55); }

Value float_power(Value x, Value y) {
  const DType dtype = x.dtype();
  const Value a = abs(x);
  const Value is_small = a < 0x1p-64;
  const Wide logarithm = finer_log(select(is_small, a * 0x1p64, a), select(is_small, a.like(-64), 0));
  const Exponential power = exponential(logarithm * Wide{y});
  const Value estimate = with_log_specials(a, logarithm.high) * y;
  const Value magnitude = select(abs(estimate) < exp_limit(dtype), scale(power.significand().high, power.exponent),
                                 select(estimate < 0, 0, estimate * HUGE_VAL));

  const Value is_whole = round(y) == y;
  const Value is_odd = is_whole & (round(y * 0.5) != y * 0.5);
  const Value is_one = (y == 0) | (x == 1) | ((a == 1) & is_whole);
  const Value is_complex = (x < 0) & (x > -HUGE_VAL) & !is_whole;
  const Value sign = select(is_odd & (word_of(x) < 0), x.like(-1), select(is_complex, x.like(NAN), 1));
  // A square is correctly rounded, so that `x ** 2` can be recorded as one product.
  return select(y == 2, x * x, select(is_one, 1, magnitude) * sign);
}

Value integer_power(Value base, Value exponent) {
  // 1 / base^n truncates to 0 unless the base is ±1, and then only the parity of n counts.
  const Value is_inverse = exponent < 0;
  const ir::Variable result(select(is_inverse & (abs(base) != 1), base.like(0), 1));
  const ir::Variable square(base);
  const ir::Variable rest(select(is_inverse, exponent & 1, exponent));
  base.builder().while_loop([&] { return any(rest.get() != 0); },
                            [&] {
                              result.set(result.get() * select((rest.get() & 1) != 0, square.get(), 1));
                              square.set(square.get() * square.get());
                              rest.set(rest.get() >> 1);
                            });
  return result.get();
}

}  // namespace

Wide wide_log(Wide x, Value exponent) {
  const Ratio ratio(x, exponent);
  const Value square = ratio.t * ratio.t;
  return ratio.total(ratio.t, fma(polynomial(square, coefficients::log_ratio), square * ratio.t, ratio.t_low));
}

Value with_log_specials(Value x, Value ordinary) {
  return select(x > 0, select(x < HUGE_VAL, ordinary, HUGE_VAL), select(x == 0, x.like(-HUGE_VAL), NAN));
}

Value log_of_normal(Value x) { return natural_log(x, {}); }
Value log(Value x) { return extended(x, natural_log); }
Value log2(Value x) { return log_in_base(x, coefficients::log2e); }
Value log10(Value x) { return log_in_base(x, coefficients::log10e); }

Value log1p(Value x) {
  const Wide sum = exact_sum(x, x.like(1));
  return select(x == 0, x, with_log_specials(sum.high, wide_log(sum).high));
}

Value logaddexp(Value a, Value b) {
  // The difference of equal infinities would be NaN.
  return max(a, b) + log1p(exp(select(a == b, 0, -abs(a - b))));
}

Value asinh(Value x) {
  const Value a = abs(x);
  return with_sign_of(select(is_tiny(a), a, log_of_sum_with_root(a, 1)), x);
}

Value acosh(Value x) { return select(x >= 1, log_of_sum_with_root(x, -1), NAN); }

Value atanh(Value x) {
  const Value a = abs(x);
  const Value inside = wide_log(ordered_sum(a.like(1), a) / ordered_sum(a.like(1), -a)).high * 0.5;
  return with_sign_of(select(a < 1, select(is_tiny(a), a, inside), select(a == 1, a.like(HUGE_VAL), NAN)), x);
}

Value erfinv(Value x) {
  // erfinv(a) / a is a smooth function of w = -log(1 - a²). Far out, erfinv(a) is near sqrt(w).
  const Value a = abs(x);
  const Value gap = fma(-a, a, 1);
  const Value w = -log_of_normal(gap);
  // Powers of w itself would cancel, so each polynomial is taken about a point within its range.
  const Value excess = fma(polynomial(w - 3, coefficients::erfinv), w, coefficients::erfinv_slope_less_one.like(x)[0]);
  return unless_rare(flip_sign(fma(a, excess, a), word_of(x)), !(gap > 0x1p-9), [&] {
    const Wide root = sqrt(Wide{w});
    const Value tail = root.high + (polynomial(root.high - 4, coefficients::erfinv_tail) + root.low);
    return with_sign_of(select(a < 1, tail, select(a == 1, a.like(HUGE_VAL), NAN)), x);
  });
}

Value pow(Value base, Value exponent) {
  return is_float(base.dtype()) ? float_power(base, exponent) : integer_power(base, exponent);
}

}  // namespace isobit::math
