#pragma once

#include <numbers>

#include "math/real/exponential.h"

// The formulas define these functions, with every rounding in them.
namespace isobit::math {

inline Value silu(Value x) { return x * sigmoid(x); }

inline Value gelu(Value x) { return (0.5 * x) * (1 + erf(x * (std::numbers::sqrt2 / 2))); }

inline Value gelu_by_tanh(Value x) {
  constexpr double root_of_two_over_pi = 0.7978845608028654;
  return (0.5 * x) * (1 + tanh(root_of_two_over_pi * (x + 0.044715 * ((x * x) * x))));
}

}  // namespace isobit::math
