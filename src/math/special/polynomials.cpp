#include <cmath>
#include <utility>

#include "math/real/functions.h"
#include "math/special/functions.h"
#include "math/special/methods.h"

namespace isobit::math {
namespace {

/// A recurrence takes a step for each degree, so a greater one gives NaN and does not hold the device for hours.
constexpr double greatest_degree = 0x1p24;

Value with_degree_rules(Value value, Value degree, double greatest) {
  return select(degree <= -1, 0, select(degree < 1, 1, select(degree <= greatest, value, NAN)));
}

/// `next(k, now, before)` gives the polynomial of degree k + 1 from those of k and k - 1.
Value by_recurrence(Value first, Value degree, const auto& next) {
  const std::array start{first, first.like(1), first.like(1)};
  const auto result = iterate(start, (degree >= 2) & (degree <= greatest_degree), [&](auto& state) {
    auto& [now, before, k] = state;
    before = std::exchange(now, next(k, now, before));
    k = k + 1;
    return (k + 1 <= degree) & !is_nan(now);
  });
  return with_degree_rules(result[0], degree, greatest_degree);
}

}  // namespace

Value chebyshev(Value x, Value degree, Chebyshev kind) {
  // (x + √(x² - 1))ⁿ = T(n) + U(n - 1)·√(x² - 1), and the power is taken by repeated squaring.
  constexpr double greatest = 0x1p63;
  const Value radicand = fma(x, x, -1);
  const std::array start{x.like(1), x.like(0), x, x.like(1), trunc(degree)};
  const auto result = iterate(start, (degree >= 1) & (degree <= greatest), [&](auto& state) {
    auto& [t, u, square_t, square_u, rest] = state;
    const Value half = floor(0.5 * rest);
    const Value is_odd = half + half != rest;
    const Value next_t = select(u == 0, t * square_t, fma(t, square_t, radicand * u * square_u));
    u = select(is_odd, fma(t, square_u, select(u == 0, 0, u * square_t)), u);
    t = select(is_odd, next_t, t);
    const Value twice = 2 * square_t * square_u;
    square_t = fma(square_t, square_t, radicand * square_u * square_u);
    square_u = twice;
    rest = half;
    return rest > 0;
  });
  const int shift = kind == Chebyshev::v ? -1 : kind == Chebyshev::w ? 1 : 0;
  return with_degree_rules(kind == Chebyshev::t ? result[0] : fma(x + shift, result[1], result[0]), degree, greatest);
}

Value hermite_h(Value x, Value degree) {
  return by_recurrence(x + x, degree, [&](Value k, Value now, Value before) { return 2 * (x * now - k * before); });
}

Value hermite_he(Value x, Value degree) {
  return by_recurrence(canonical(x), degree, [&](Value k, Value now, Value before) { return x * now - k * before; });
}

Value laguerre(Value x, Value degree) {
  return by_recurrence(1 - x, degree, [&](Value k, Value now, Value before) {
    return ((fma(k, 2, 1) - x) * now - k * before) / (k + 1);
  });
}

Value legendre(Value x, Value degree) {
  return by_recurrence(canonical(x), degree, [&](Value k, Value now, Value before) {
    return (fma(k, 2, 1) * x * now - k * before) / (k + 1);
  });
}

}  // namespace isobit::math
