#include <cmath>
#include <numbers>

#include "math/real/coefficients.h"
#include "math/real/functions.h"
#include "math/special/functions.h"
#include "math/special/methods.h"

// A small argument is shifted by a whole number to where one polynomial serves, and a large one takes an asymptotic
// form. A negative one is reflected. Sums are double-word, since their terms cancel near each zero.
namespace isobit::math {
namespace {

constexpr double asymptotic_from = 4;

Value stirling_rest(Value x) {
  const Value r = 1 / x;
  return r * polynomial(r * r, coefficients::stirling);
}

/// Evaluates 1 + r²·P(r²).
Wide even_fit(Value r, const Coefficients& coefficients) {
  const Value square = r * r;
  return Wide{r.like(1)} + exact_product(square, polynomial(square, coefficients));
}

/// Stirling's product can overflow where the result does not, so it is taken at this share of its size.
constexpr double stirling_share = 0x1p-10;

/// For a positive and finite x. The low part means nothing where the high one overflows.
Wide wide_lgamma(Value x) {
  // Γ(x) is Γ(2 + t) over x·(x + 1), over x, times 1, times x - 1, or times (x - 1)·(x - 2).
  const Value is_large = x >= asymptotic_from;
  const Value n = round(x);
  const Value t = x - n;
  const Value is_tiny = x < 0x1p-64;
  const Value first = select(is_large | (n < 2), select(is_tiny, x * 0x1p64, x), select(n == 2, 1, x - 1));
  const Wide second = select(n == 0, ordered_sum(x.like(1), x), {select((x < asymptotic_from) & (n == 4), x - 2, 1)});
  const Wide logarithm = wide_log(Wide{first} * second, select(is_tiny, x.like(-64), 0));

  const Wide slope =
      wide_constant(coefficients::lgamma_slope, x) + exact_product(t, polynomial(t, coefficients::lgamma));
  const Wide shifted = slope * Wide{t} + times_exactly(logarithm, select(n < 2, x.like(-1), 1));

  const Wide product = times_exactly(ordered_sum(x, x.like(-0.5)), stirling_share) * (logarithm - Wide{x.like(1)});
  const Wide rest = wide_constant(coefficients::stirling_offset, x) + Wide{stirling_rest(x)};
  return select(is_large, times_exactly(product + times_exactly(rest, stirling_share), 1 / stirling_share), shifted);
}

/// For a positive and finite x whose reciprocal is finite.
Wide wide_digamma(Value x) {
  // ψ(x) is ψ(1.5 + t) less 1/x, plus 0, plus 1/(x - 1), or plus 1/(x - 1) + 1/(x - 2).
  const Value n = floor(x);
  const Wide t = exact_sum(x, -0.5 - n);
  const Wide slope =
      wide_constant(coefficients::digamma_slope, x) + exact_product(t.high, polynomial(t.high, coefficients::digamma));
  const Wide near_root = (t + wide_constant(coefficients::digamma_root_gap, x)) * slope;
  const Wide steps =
      Wide{select(n == 3, fma(x, 2, -3), n - 1)} / exact_product(select(n < 2, x, x - 1), select(n == 3, x - 2, 1));

  const Value r = 1 / x;
  const Value tail = r * fma(r, polynomial(r * r, coefficients::digamma_tail), 0.5);
  return select(x >= asymptotic_from, wide_log({x}) - Wide{tail}, near_root + steps);
}

/// Below this size, only the pole at 0 counts.
Value is_at_pole(Value a) { return a < precision_power(a, -1.25); }

/// B(2k) / (2k)! for k from 1, where B is Bernoulli's number.
constexpr std::array bernoulli_terms{1.0 / 12,
                                     -1.0 / 720,
                                     1.0 / 30240,
                                     -1.0 / 1209600,
                                     1.0 / 47900160,
                                     -691.0 / 1307674368000,
                                     1.0 / 74724249600,
                                     -3617.0 / 10670622842880000.0,
                                     43867.0 / 5109094217170944000.0};
constexpr int summed_terms = 10;

/// ζ(s, w)·w^(s - 1) for a large w, by Euler and Maclaurin's formula.
Value zeta_tail(Value s, Value w) {
  const Value r = 1 / w;
  Value sum = s.like(0);
  for (int k = length(bernoulli_terms) - 1; k >= 0; --k)
    sum = (sum + bernoulli_terms[k]) * ((k == 0 ? s : (s + (2 * k - 1)) * (s + 2 * k)) * (r * r));
  return 1 / (s - 1) + fma(r, 0.5, sum);
}

Value zeta_of_positive(Value s, Value q) {
  // The last power is the tail's factor.
  const auto [sum, factor, count] = iterate(std::array{q.like(0), q.like(0), q.like(0)}, s > 1, [&](auto& state) {
    auto& [total, term, k] = state;
    total = total + term;
    term = pow(q + k, select(k < summed_terms, -s, 1 - s));
    k = k + 1;
    return k <= summed_terms;
  });
  return sum + select(factor == 0, 0, factor * zeta_tail(s, q + summed_terms));
}

}  // namespace

Value lgamma(Value x) {
  const Value a = abs(x);
  const Wide of_size = wide_lgamma(a);
  return unless_rare(of_size.high, !((x > 0) & (x < HUGE_VAL)), [&] {
    // |Γ(-a)|·Γ(a) = π / (a·|sin(πa)|).
    const Value r = abs(a - round(a));
    const Wide sine = Wide{r} * (Wide{r.like(1)} - exact_product(r, r)) * even_fit(r, coefficients::sinc);
    const Value reflected = 0 - (wide_log(sine * Wide{a}) + of_size).high;
    return select(round(a) == a, HUGE_VAL, select(is_at_pole(a), of_size.high, reflected));
  });
}

Value digamma(Value x) {
  const Value a = abs(x);
  const Wide of_size = wide_digamma(a);
  return unless_rare(of_size.high, is_at_pole(a) | !((x > 0) & (x < HUGE_VAL)), [&] {
    // ψ(-a) = ψ(a) + 1/a + π·cot(πa).
    const Wide one{a.like(1)};
    const Value r = a - round(a);
    const Wide cotangent = (one - exact_product(r + r, r + r)) * even_fit(r, coefficients::cotangent) / Wide{r};
    const Value reflected = select(r == 0, NAN, (of_size + one / Wide{a} + cotangent).high);
    return select(is_at_pole(a), -1 / x, select(x == HUGE_VAL, HUGE_VAL, reflected));
  });
}

Value poisson_deviance(Value k, Value mean, Value excess) {
  const Value u = excess / k;
  return select(abs(u) < log1p_tail_limit, -excess * u * log1p_tail(u, 2), excess - k * log(mean / k));
}

Value log_poisson_density(Value k, Value mean, Value excess) {
  constexpr double log_of_root_of_turn = 0.9189385332046728;
  const Value large =
      -poisson_deviance(k, mean, excess) - fma(log_of_normal(k), 0.5, log_of_root_of_turn + stirling_rest(k));
  return unless_rare(large, k < asymptotic_from, [&] { return k * log(mean) - mean - wide_lgamma(k + 1).high; });
}

Value trigamma(Value x) {
  const Value q = select(x < 0, 1 - x, x);
  Value sum = zeta_tail(x.like(2), q + summed_terms) / (q + summed_terms);
  for (int k = summed_terms - 1; k >= 0; --k) sum = sum + 1 / ((q + k) * (q + k));
  return unless_rare(sum, x < 0, [&] {
    const Value cosecant = std::numbers::pi / sin_of_small(std::numbers::pi * (x - round(x)));
    return cosecant * cosecant - sum;
  });
}

Value zeta(Value s, Value q) {
  const Value below = floor(q);
  const Value of_positive = zeta_of_positive(s, select(q < 0, q - below, q));
  const Value sum = unless_rare(of_positive, q <= 0, [&] {
    // The terms below 0 are the difference of two more sums, however many they are.
    const Value of_negative = zeta_of_positive(s, (below + 1) - q) - zeta_of_positive(s, 1 - q);
    const Value both = fma(select(round(0.5 * s) == 0.5 * s, s.like(1), -1), of_negative, of_positive);
    return select(q == below, HUGE_VAL, select(round(s) == s, both, NAN));
  });
  return select(s > 1, sum, select(s == 1, s.like(HUGE_VAL), NAN));
}

}  // namespace isobit::math
