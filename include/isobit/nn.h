#pragma once

#include <cstdint>
#include <optional>

#include "isobit/elementwise.h"
#include "isobit/reduction.h"

// Each is a fixed formula over the other ops. A 16-bit input is computed in float32, and rounded at the end.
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

/// e · (1 / sum(e)), where e = exp(x - max(x)).
Array softmax(const Array& x, const ReducedAxes& axes = -1);
/// (x - m) - log(sum(exp(x - m))), where m = max(x).
Array log_softmax(const Array& x, const ReducedAxes& axes = -1);
/// m + log(sum(exp(x - m))). It is m where that is infinite, and -inf for no elements.
Array logsumexp(const Array& x, const ReducedAxes& axes = all_axes, bool keepdims = false);

struct RmsNormOptions {
  double eps = 1e-6;
  ReducedAxes axes = -1;
};
/// (x · rsqrt(mean(x·x) + eps)) · weight.
Array rms_norm(const Array& x, const std::optional<Array>& weight = {}, const RmsNormOptions& options = {});

struct LayerNormOptions {
  double eps = 1e-5;
  ReducedAxes axes = -1;
};
/// ((x - mean(x)) · rsqrt(var(x) + eps)) · weight + bias.
Array layer_norm(const Array& x, const std::optional<Array>& weight = {}, const std::optional<Array>& bias = {},
                 const LayerNormOptions& options = {});

/// A position along the keys, for all sequences or for each: integers that broadcast to the axes before the heads.
/// With `offsets` they have one more axis, for the packed sequences, and count from each one's first key.
using KeyPosition = std::variant<std::int64_t, Array>;

/// docs/attention.md has the rules.
struct AttentionOptions {
  /// A query sees no key past its own position.
  bool causal = false;
  /// By default 1 / √(the queries' last size).
  std::optional<double> scale{};
  /// The real keys are those in [key_start, key_stop); by default, all.
  std::optional<KeyPosition> key_start{};
  std::optional<KeyPosition> key_stop{};
  /// The first query's position, for `causal` or a window. By default the last query stands at the last key.
  std::optional<KeyPosition> query_start{};
  Ordering ordering = Ordering::tree;
  /// A query sees only the keys that are fewer than this many positions away.
  std::optional<std::int64_t> window{};
  /// How many of the sequence's keys came before `key_start`, and are no longer in the cache.
  std::optional<KeyPosition> evicted{};
  /// For sequences that are packed end to end: where each one's queries end, and its keys if they end elsewhere.
  std::optional<Array> offsets{};
  std::optional<Array> key_offsets{};
  /// Each sequence's pages. The keys and the values are then (pages, heads, slots of a page, size).
  std::optional<Array> block_table{};
  /// It broadcasts to (..., heads, queries, keys). A bool is true where a key is seen. A float is added to the score,
  /// and hides the key if it is -inf or its dtype's least finite value.
  std::optional<Array> mask{};
  /// A score x becomes softcap · tanh(x / softcap), before the mask is added.
  std::optional<double> softcap{};
  /// For each query head, the score of one more key, whose value is zero.
  std::optional<Array> sinks{};
  /// The probability that a weight is dropped, and a random key for all sequences or for each.
  double dropout = 0;
  std::optional<Array> dropout_key{};
};
/// softmax((q @ kᵀ) · scale) @ v. Each operand is (..., heads, positions, size), and consecutive query heads may share
/// a head of keys and values.
Array attention(const Array& q, const Array& k, const Array& v, const AttentionOptions& options = {});

struct Attended {
  Array result;
  /// The log-sum-exp of each query's scores: (..., heads, queries), in float32 or float64.
  Array lse;
};
Attended attention_with_lse(const Array& q, const Array& k, const Array& v, const AttentionOptions& options = {});

struct AttentionGradients {
  Array q;
  Array k;
  Array v;
  std::optional<Array> mask{};
  std::optional<Array> sinks{};
};
/// From the gradient of the result, and what the forward pass took and gave. That of the mask needs memory for every
/// score, so it is computed only if it is wanted.
AttentionGradients attention_backward(const Array& gradient, const Array& q, const Array& k, const Array& v,
                                      const Attended& forward, const AttentionOptions& options = {},
                                      bool wants_mask = false);

}  // namespace isobit::nn
