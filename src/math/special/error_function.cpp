#include <cmath>
#include <numbers>

#include "math/real/coefficients.h"
#include "math/real/functions.h"
#include "math/special/functions.h"
#include "math/special/methods.h"

namespace isobit::math {
namespace {

/// (1 + 2a)·exp(a²)·erfc(a), which stays between 1 and 1.3.
Wide erfc_factor(Value a) {
  const Value s = a / (a + 4);
  return Wide{a.like(1)} + exact_product(s, polynomial(s - 0.5, coefficients::erfc));
}

Value erfcx_of_size(Value x) {
  const Value a = abs(x);
  return (0.5 * erfc_factor(min(a, 0x1p60)).high) / (a + 0.5);
}

}  // namespace

Value erfc(Value x) {
  // Past this limit, the result rounds to 0.
  const Value a = min(abs(x), x.dtype() == float32 ? 10.5 : 27.5);
  const Exponential decay = exponential(exact_product(-a, a));
  const Wide factor = erfc_factor(a) / exact_sum(a + a, a.like(1));
  const Value tail = scale((decay.significand() * factor).high, decay.exponent);
  return select(x < 0, 2 - tail, tail);
}

Value erfcx(Value x) {
  const Value of_size = erfcx_of_size(x);
  return unless_rare(of_size, x < 0, [&] {
    const Value a = min(-x, 27);
    const Exponential growth = exponential(exact_product(a, a));
    return scale(growth.significand().high, growth.exponent + 1) - of_size;
  });
}

Value log_ndtr(Value x) {
  const Value factor = 0.5 * erfcx_of_size(x * (std::numbers::sqrt2 / 2));
  const Value power = (-0.5 * x) * x;
  return select(x < 0, log(factor) + power, log1p(-factor * exp(power)));
}

Value ndtri(Value p) {
  constexpr double root_of_half_pi = 1.2533141373155003;
  const Value tail = min(p, 1 - p);
  const Value central = std::numbers::sqrt2 * erfinv(fma(tail, 2, -1));
  // 2p - 1 has lost the digits of a small p, so Newton's method on log_ndtr restores them.
  const Value is_far = (tail < 0.25) & (tail > 0);
  const Value goal = log(tail);
  const Value asymptote = -sqrt(-2 * goal - log(-4 * std::numbers::pi * goal));
  const Value lower = iterate(std::array{select(tail < 1e-10, select(is_far, asymptote, central), central), p.like(0)},
                              is_far, [&](auto& state) {
                                auto& [x, steps] = state;
                                const Value factor = erfcx_of_size(x * (std::numbers::sqrt2 / 2));
                                x = x - (fma(-0.5 * x, x, log(0.5 * factor)) - goal) * (root_of_half_pi * factor);
                                steps = steps + 1;
                                return steps < 3;
                              })[0];
  return select(tail < 0, NAN, lower * select(p > 0.5, p.like(-1), 1));
}

}  // namespace isobit::math
