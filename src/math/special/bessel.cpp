#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "math/real/coefficients.h"
#include "math/real/functions.h"
#include "math/special/functions.h"
#include "math/special/methods.h"

namespace isobit::math {
namespace {

using std::numbers::inv_pi;
using std::numbers::inv_sqrtpi;

/// Here the power series of J and Y lose as much by cancelling as Hankel's series do by diverging.
constexpr double hankel_from = 12;
constexpr int hankel_terms = 24;
constexpr int bessel_terms = 36;

constexpr double i0_series_limit = 8;

Value i0_by_series(Value x) {
  // The first terms are of like sizes, so their roundings would add up.
  constexpr int wide_terms = 5;
  const std::span<const double> series = coefficients::i0.like(x);
  const Wide q = exact_product(0.5 * x, 0.5 * x);
  Wide sum{polynomial(q.high, series.subspan(wide_terms))};
  for (int order = wide_terms - 1; order >= 0; --order) sum = sum * q + Wide{x.like(series[order])};
  return (sum * q + Wide{x.like(1)}).high;
}

/// √a·exp(-a)·i0(a), past the limit of the series.
Wide i0_factor(Value a) {
  const Value r = 1 / a;
  return wide_constant(coefficients::i0_limit, a) + Wide{r * polynomial(r - 0.0625, coefficients::i0_tail)};
}

/// The coefficients 1 / (k!·(order + 1)·...·(order + k)), of a series in ±x²/4.
std::vector<double> bessel_series(double order) {
  std::vector<double> series{1};
  for (int k = 1; k < bessel_terms; ++k) series.push_back(series.back() / (k * (k + order)));
  return series;
}

/// The coefficients of Hankel's asymptotic series in 1/x.
std::vector<double> hankel_series(double order) {
  std::vector<double> series{1};
  for (int k = 1; k < hankel_terms; ++k)
    series.push_back(series.back() * (order + (k - 0.5)) * (order - (k - 0.5)) / (2 * k));
  return series;
}

/// √(πx) times J and Y for a large x, but with the phase of order 0. Each further order is a quarter of a turn behind.
std::pair<Value, Value> hankel_waves(Value x, double order) {
  const std::vector<double> series = hankel_series(order);
  std::array<std::vector<double>, 2> by_parity;
  for (int k = 0; k < hankel_terms; ++k) by_parity[k % 2].push_back(series[k]);
  const Value r = 1 / x;
  const Value p = polynomial(-r * r, by_parity[0]);
  const Value q = polynomial(-r * r, by_parity[1]) * r;
  const Circular both = circular(x);
  const Value sum = (both.sin + both.cos).high;
  const Value difference = (both.sin - both.cos).high;
  return {p * sum - q * difference, p * difference + q * sum};
}

Value j_by_series(Value x, int order) {
  const Value sum = polynomial(-0.25 * x * x, bessel_series(order));
  return order == 0 ? sum : sum * (0.5 * x);
}

Value with_wave_amplitude(Value wave, Value x) { return select(x == HUGE_VAL, 0, wave * (inv_sqrtpi / sqrt(x))); }

}  // namespace

Value i0(Value x) {
  return unless_rare(i0_by_series(x), abs(x) > i0_series_limit, [&] {
    const Value a = min(abs(x), exp_limit(x.dtype()));
    const Exponential growth = exponential({a});
    return scale((growth.significand() * i0_factor(a) / sqrt(Wide{a})).high, growth.exponent);
  });
}

Value scaled_i0(Value x) {
  const Value a = abs(x);
  return select(a > i0_series_limit, i0_factor(a).high / sqrt(a), i0_by_series(a) * exp(-a));
}

Value scaled_i1(Value x) {
  const Value a = abs(x);
  const Value near = polynomial(0.25 * a * a, bessel_series(1)) * (0.5 * a) * exp(-a);
  const Value far = polynomial(-1 / a, hankel_series(1)) * (inv_sqrtpi / std::numbers::sqrt2) / sqrt(a);
  return with_sign_of(select(a < 20, near, far), x);
}

Value scaled_bessel_k(Value x, double order) {
  // The trapezoid rule converges geometrically on the integral of exp(-2x·sinh²(t/2))·cosh(order·t) over t > 0.
  constexpr double near_zero = 0x1p-32;
  const Value step = 0.5 / sqrt(x + 6);
  const Value step_sinh = sinh(0.5 * step);
  const Value step_cosh = sqrt(fma(step_sinh, step_sinh, 1));
  const Value growth = exp(order * step);
  const std::array start{x.like(0.5), step_sinh, growth};
  const Value integral = step * iterate(start, (x >= near_zero) & (x < HUGE_VAL), [&](auto& state) {
                           auto& [sum, half_sinh, power] = state;
                           const Value exponent = (x * half_sinh) * (-2 * half_sinh);
                           sum = fma(exp(exponent), 0.5 * (power + 1 / power), sum);
                           half_sinh = fma(half_sinh, step_cosh, sqrt(fma(half_sinh, half_sinh, 1)) * step_sinh);
                           power = power * growth;
                           return exponent > -40;
                         })[0];
  return unless_rare(integral, x < near_zero, [&] {
    const Value leading = order == 0 ? (std::numbers::ln2 - std::numbers::egamma) - log(x) : 1 / abs(x);
    return select(x < 0, NAN, leading * (1 + x));
  });
}

Value bessel_j(Value x, int order) {
  const Value a = abs(x);
  const auto [j, y] = hankel_waves(a, order);
  const Value of_size = select(a < hankel_from, j_by_series(a, order), with_wave_amplitude(order == 0 ? j : y, a));
  return order == 0 ? of_size : with_sign_of(of_size, x);
}

Value bessel_y(Value x, int order) {
  // Term k is J's, times the mean of the harmonic numbers of k and of k + order.
  std::vector<double> series = bessel_series(order);
  double harmonic = 0;
  for (int k = 0; k < bessel_terms; ++k) {
    series[k] *= harmonic + order / (2.0 * (k + 1));
    harmonic += 1.0 / (k + 1);
  }
  const Value sum = polynomial(-0.25 * x * x, series);
  const Value near = (log(x) + (std::numbers::egamma - std::numbers::ln2)) * j_by_series(x, order) -
                     (order == 0 ? sum : fma(sum, 0.5 * x, 1 / x));
  const auto [j, y] = hankel_waves(x, order);
  return select(x == 0, -HUGE_VAL,
                select(x < hankel_from, (2 * inv_pi) * near, with_wave_amplitude(order == 0 ? y : -j, x)));
}

Value airy_ai(Value x) {
  // Ai is made of Bessel functions of order ±⅓, at this argument.
  constexpr double at_zero = 0.3550280538878172;
  constexpr double slope_at_zero = -0.2588194037928068;
  constexpr double third = 1.0 / 3;
  const Value root = sqrt(abs(x));
  const Value z = (2 * third) * abs(x) * root;
  const Value cube = x * x * x / 9;
  const Value near =
      at_zero * polynomial(cube, bessel_series(-third)) + (slope_at_zero * x) * polynomial(cube, bessel_series(third));
  const Value waving = hankel_waves(z, third).first * (inv_sqrtpi / std::numbers::sqrt2) / sqrt(root);
  const Value decaying = scaled_bessel_k(max(z, 1), third) * (root * (inv_pi * std::numbers::inv_sqrt3)) * exp(-z);
  return select(z == HUGE_VAL, 0, select(x > 2, decaying, select(z < hankel_from, near, waving)));
}

}  // namespace isobit::math
