#pragma once

#include <cstdint>

#include "isobit/elementwise.h"

// Each is a fixed formula over the elementwise ops. A 16-bit input is computed in float32, and rounded at the end.
namespace isobit::nn {

enum class Approximate : std::uint8_t { none, tanh };

/// (½·x) · (1 + erf(x·√½)), or (½·x) · (1 + tanh(√(2/π) · (x + 0.044715·x³))).
inline Array gelu(const Array& x, Approximate approximate = Approximate::none) {
  return detail::apply(approximate == Approximate::tanh ? "gelu_tanh" : "gelu", {x});
}
auto gelu(const detail::AnyTraced auto& x, Approximate approximate = Approximate::none) {
  return apply_traced(approximate == Approximate::tanh ? "gelu_tanh" : "gelu", x);
}

/// x · sigmoid(x).
inline Array silu(const Array& x) { return detail::apply("silu", {x}); }
auto silu(const detail::AnyTraced auto& x) { return apply_traced("silu", x); }

}  // namespace isobit::nn
