#include <cmath>
#include <numbers>
#include <utility>

#include "math/real/functions.h"
#include "math/special/functions.h"
#include "math/special/methods.h"

// The incomplete gamma and beta functions are a density times a series or a continued fraction. A quantile's slope is
// minus the function's derivative over that density, so the density drops out.
namespace isobit::math {
namespace {

/// Past these parameters the iterations would be too many, and asymptotic forms take over.
constexpr double large_gamma_parameter = 1e4;
constexpr double large_beta_parameter = 1e6;
constexpr int most_fraction_terms = 4000;
constexpr double negligible_change = 0x1p-50;

/// A number, and its derivative in the parameter.
struct Sloped {
  Value value;
  Value slope;

  static Sloped fixed(Value x) { return {x, x.like(0)}; }
  Value log_slope() const { return slope / value; }

  friend Sloped operator+(Sloped a, Sloped b) { return {a.value + b.value, a.slope + b.slope}; }
  friend Sloped operator+(Sloped a, ir::Input b) { return {a.value + b, a.slope}; }
  friend Sloped operator*(Sloped a, ir::Input b) { return {a.value * b, a.slope * b}; }
  friend Sloped operator*(Sloped a, Sloped b) { return {a.value * b.value, fma(a.slope, b.value, a.value * b.slope)}; }
  friend Sloped operator/(Sloped a, Sloped b) {
    const Value quotient = a.value / b.value;
    return {quotient, fma(-quotient, b.slope, a.slope) / b.value};
  }
};

/// A series or a continued fraction, and the derivative of its logarithm.
struct Expansion {
  Value value;
  Value log_slope;

  /// Gives value·∂log(value·factor), from the derivative of the factor's logarithm.
  Value slope_with(Value of_factor) const { return value * (log_slope + of_factor); }
};

/// 1 / (first + a₁ / (b₁ + a₂ / (b₂ + ...))) by Lentz's method, where `term(n)` gives aₙ and bₙ.
Expansion continued_fraction(Sloped first, Value is_wanted, const auto& term) {
  const Sloped one = Sloped::fixed(first.value.like(1));
  const Sloped start = one / first;
  // The state has the ratios of successive numerators and denominators, each as the earlier over the later.
  const std::array state{start.value, start.log_slope(), one.slope, one.slope,
                         start.value, start.slope,       one.value, one.value};
  const auto result = iterate(state, is_wanted, [&](auto& each) {
    auto& [value, log_slope, above, above_slope, below, below_slope, n, last_change] = each;
    const auto [a, b] = term(n);
    const Sloped up = b + a * Sloped{above, above_slope};
    const Sloped down = one / (b + a * Sloped{below, below_slope});
    const Sloped factor = up * down;
    const Sloped inverse = one / up;
    value = value * factor.value;
    log_slope = log_slope + factor.log_slope();
    above = inverse.value;
    above_slope = inverse.slope;
    below = down.value;
    below_slope = down.slope;
    n = n + 1;
    // Odd and even terms may differ greatly in size, so two in a row must be negligible.
    const Value change = abs(factor.value - 1) + abs(factor.slope) / (1 + abs(log_slope));
    const Value goes_on = (max(change, last_change) > negligible_change) & (n < most_fraction_terms);
    last_change = change;
    return goes_on;
  });
  return {result[0], result[1]};
}

/// P(a, x) is x^a·exp(-x) / Γ(a + 1) times a series. Q(a, x) is a times that, times a continued fraction.
struct GammaExpansion {
  Value is_lower;
  Expansion expansion;

  GammaExpansion(Value a, Value x) : is_lower(x < a + 1) {
    const Value is_wanted = (a >= 0) & (a < large_gamma_parameter) & (x > 0) & (x < HUGE_VAL);
    const Value zero = a.like(0);
    const Value one = a.like(1);
    const auto series = iterate(std::array{one, zero, one, zero, one}, is_wanted & is_lower, [&](auto& state) {
      auto& [sum, slope, term, harmonic, n] = state;
      const Value r = 1 / (a + n);
      term = term * (x * r);
      harmonic = harmonic + r;
      sum = sum + term;
      slope = fma(-term, harmonic, slope);
      n = n + 1;
      return term > sum * 0x1p-56;
    });
    const Sloped gap{x - a, a.like(-1)};
    const Expansion fraction = continued_fraction(
        gap + 1, is_wanted & !is_lower, [&](Value n) { return std::pair{Sloped{n * (a - n), n}, gap + fma(n, 2, 1)}; });
    expansion = {select(is_lower, series[0], fraction.value),
                 select(is_lower, series[1] / series[0], fraction.log_slope)};
  }
};

/// The smaller of P and Q for a large a, by Temme's uniform expansion in η.
Value gamma_tail_of_large(Value a, Value x) {
  constexpr std::array first{-1.0 / 3,   1.0 / 12,        -2.0 / 135,  1.0 / 864,
                             1.0 / 2835, -139.0 / 777600, 1.0 / 25515, -571.0 / 261273600};
  constexpr std::array second{-1.0 / 540, -1.0 / 288, 1.0 / 378, -77.0 / 77760, 1.0 / 4860};
  constexpr std::array third{25.0 / 6048, -139.0 / 51840};
  const Value deviance = poisson_deviance(a, x, x - a);
  const Value side = select(x < a, a.like(-1), 1);
  // Where η is larger, the result is 0.
  const Value eta = side * min(sqrt(2 * (deviance / a)), 1);
  const Value series = polynomial(eta, first) + (polynomial(eta, second) + polynomial(eta, third) / a) / a;
  return exp(-deviance) * fma(erfcx(sqrt(deviance)), 0.5, side * series / sqrt((2 * std::numbers::pi) * a));
}

Value incomplete_gamma(Value a, Value x, bool wants_lower) {
  const GammaExpansion own(a, x);
  const Value is_large = a >= large_gamma_parameter;
  const Value usual = exp(log_poisson_density(a, x, x - a)) * own.expansion.value * select(own.is_lower, 1, a);
  const Value tail = unless_rare(min(usual, 1), is_large, [&] { return gamma_tail_of_large(a, x); });

  const Value is_at_end = (a == 0) | (x == 0) | (a == HUGE_VAL) | (x == HUGE_VAL);
  const Value is_lower = (x < a) | (own.is_lower & !is_large & !is_at_end);
  const Value part = select(is_at_end, 0, tail);
  const Value is_valid = (a >= 0) & (x >= 0) & !(is_at_end & (a == x));
  return select(is_valid, select(wants_lower ? is_lower : !is_lower, part, 1 - part), NAN);
}

/// λ·log(λ) / (λ - 1), which both slopes approach for large parameters. λ is the quantile over the mean.
Value limiting_slope(Value ratio) { return select(ratio == 1, 1, log(ratio) * (ratio / (ratio - 1))); }

}  // namespace

Value lower_gamma(Value a, Value x) { return incomplete_gamma(a, x, true); }
Value upper_gamma(Value a, Value x) { return incomplete_gamma(a, x, false); }

Value gamma_quantile_slope(Value a, Value x) {
  const GammaExpansion own(a, x);
  const Value slope = own.expansion.slope_with(log(x) - digamma(select(own.is_lower, a + 1, a)));
  const Value usual = slope * select(own.is_lower, -x / a, x);
  return select(x == 0, 0, select(a >= large_gamma_parameter, limiting_slope(x / a) + 1 / (6 * a), usual));
}

Value beta_quantile_slope(Value x, Value a, Value total) {
  // The fraction converges quickly below the mean. Above it, the roles of a and b change.
  const Value b = total - a;
  const Value is_lower = x * (total + 2) < a + 1;
  const Value is_large = min(a, b) >= large_beta_parameter;
  const Value y = select(is_lower, x, 1 - x);
  const Sloped p{select(is_lower, a, b), select(is_lower, a.like(1), 0)};
  const Sloped q{select(is_lower, b, a), 1 - p.slope};
  const Expansion fraction = continued_fraction(Sloped::fixed(a.like(1)), !is_large, [&](Value n) {
    const Value m = floor(0.5 * n);
    const Sloped of_even = (q + -m) * (m * y);
    const Sloped of_odd = (p + m) * (p + q + m) * -y;
    const Value is_even = m + m == n;
    const Sloped above{select(is_even, of_even.value, of_odd.value), select(is_even, of_even.slope, of_odd.slope)};
    return std::pair{above / ((p + (n - 1)) * (p + n)), Sloped::fixed(a.like(1))};
  });
  const Value slope = fraction.slope_with(log(x) + (digamma(total) - digamma(a + p.slope)));
  const Value usual = slope * (select(is_lower, -x, x) / p.value);
  // The total has lost a b that is far below a, and then x is all but 1.
  return select((x == 0) | (b == 0), 0, select(is_large, limiting_slope(x * (total / a)) / total, usual));
}

}  // namespace isobit::math
