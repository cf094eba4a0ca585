#pragma once

#include <array>

#include "isobit/elementwise.h"

// Keys's cubic filter, whose parameter is `a`.
namespace isobit::ops::pooling {

/// The weight at a distance of up to 1.
inline Array near_cubic(const Array& d, double a) { return ((a + 2) * d - (a + 3)) * d * d + 1; }
/// The weight at a distance from 1 to 2.
inline Array far_cubic(const Array& d, double a) { return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a; }

inline constexpr double usual_cubic = -0.75;

/// The weights of four neighbours, for a place that lies `t` past the second.
inline std::array<Array, 4> cubic_weights(const Array& t) {
  return {far_cubic(t + 1, usual_cubic), near_cubic(t, usual_cubic), near_cubic(1 - t, usual_cubic),
          far_cubic(2 - t, usual_cubic)};
}

/// Their derivatives by `t`.
inline std::array<Array, 4> cubic_slopes(const Array& t) {
  constexpr double a = usual_cubic;
  const auto near = [](const Array& d) { return (3 * (a + 2) * d - 2 * (a + 3)) * d; };
  const auto far = [](const Array& d) { return (3 * a * d - 10 * a) * d + 8 * a; };
  return {far(t + 1), near(t), -near(1 - t), -far(2 - t)};
}

}  // namespace isobit::ops::pooling
