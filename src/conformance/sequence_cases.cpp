#include <cmath>

#include "base/dtypes.h"
#include "conformance/suite.h"
#include "isobit/isobit.h"

namespace isobit::conformance {
namespace {

Array bagged(In x, nn::BagMode mode, std::int64_t width) {
  return nn::embedding_bag(
      x.tame({50, width}), x.indices({300}, 50, true),
      {.offsets = sort(x.indices({40}, 301)),
       .mode = mode,
       .per_sample_weights = mode == nn::BagMode::sum ? std::optional(x.tame({300}, 1)) : std::nullopt,
       .padding_index = 3});
}

/// The losses and their gradient, end to end. The inputs are small, so that no share of a path is subnormal.
Array aligned_both_ways(In x) {
  const Array log_probs = x.tame({12, 3, 5}) / 8 - 1;
  const Array targets = x.indices({3, 9}, 4) + 1;
  const nn::CtcOptions options{x.indices({3}, 4) + 9, x.indices({3}, 6) + 1, 0, true};
  return concat(
      {nn::ctc_loss(log_probs, targets, options), nn::ctc_loss_backward(x.tame({3}, 1), log_probs, targets, options)},
      {});
}

nn::RecurrentWeights recurrent_weights(In x, std::int64_t gates, int number) {
  return {x.tame({gates * 8, 5}, number) / 8, x.tame({gates * 8, 8}, number + 1) / 8,
          x.tame({gates * 8}, number + 2) / 8};
}

Array packed_lstm(In x) {
  return nn::lstm(x.tame({7, 5}), {recurrent_weights(x, 4, 1)}, {.batch_sizes = {{3, 3, 1}}}).output;
}

Array padded_gru(In x) {
  return nn::gru(x.tame({3, 4, 5}), {recurrent_weights(x, 3, 1), recurrent_weights(x, 3, 4)},
                 {.lengths = x.indices({4}, 4), .bidirectional = true})
      .output;
}

Array medians(In x) {
  const Array given = x.tame({6, 22});
  const Array rows = is_float(x.dtype) ? where(given > 3.75, NAN, given) : given;
  return concat({median(rows, -1), nanmedian(rows, -1), astype(nanmedian(rows, -1, {.lower = true}), float32)});
}

/// Each function's result feeds the next: the quantiles are the edges, and the densities are interpolated.
Array distribution(In x) {
  const Array values = x.tame({301});
  const Array edges = quantile(values, std::vector{0.0, 0.15, 0.4, 0.7, 0.97});
  const Array density = histogram(values, edges, {.density = true, .weights = x.tame({301}, 1) + 5}).counts;
  const Array counts = histogram(values, 7, {.range = std::pair(-3.0, 3.3)}).counts;
  const Array smooth = interp(values, edges[{Slice{.start = 1}}], density);
  return concat({smooth, round(smooth, 3), astype(counts, x.dtype)});
}

}  // namespace

// clang-format off
CaseGroup sequence_cases() {
  const std::vector reals{bfloat16, float32, float64};
  const std::vector narrow{bfloat16, float32};
  return {"sequences", {
    {"bag_sums", reals, [](In x) { return bagged(x, nn::BagMode::sum, 64); }},
    {"bag_means", narrow, [](In x) { return bagged(x, nn::BagMode::mean, 21); }},
    {"bag_maxima", narrow, [](In x) { return bagged(x, nn::BagMode::max, 21); }},
    {"ctc_loss", {float32, float64}, aligned_both_ways},
    {"lstm", {bfloat16}, packed_lstm},
    {"gru", {float32}, padded_gru},
    {"median", {int16, bfloat16, float32}, medians},
    {"distribution", {float32}, distribution},
    {"long_logcumsumexp", {float32}, [](In x) { return nn::logcumsumexp(x.tame({2, 9001})); }},
  }};
}
// clang-format on

}  // namespace isobit::conformance
