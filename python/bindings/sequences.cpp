#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "bridge/bags.h"

namespace isobit::python {
namespace {

using MaybeArray = std::optional<Array>;
using GivenWeights = std::tuple<Array, Array, MaybeArray, MaybeArray, MaybeArray>;

/// `launched`, for a call with several results.
std::vector<Array> launched_together(const auto& record) {
  const ops::OneCall call;
  std::vector<Array> results = record();
  for (Array& result : results) {
    if (call.must_launch(result)) result = without_gil([&] { return call.finish(result); });
  }
  return results;
}

nn::BagMode to_bag_mode(std::string_view mode) {
  if (mode == "sum") return nn::BagMode::sum;
  if (mode == "mean") return nn::BagMode::mean;
  if (mode == "max") return nn::BagMode::max;
  throw ValueError("embedding_bag: mode is 'sum', 'mean' or 'max', not '" + std::string(mode) + "'");
}

void bind_recurrent(nb::module_& module, const char* private_name, decltype(&nn::lstm) function) {
  module.def(
      private_name,
      [=](const Array& x, const std::vector<GivenWeights>& given, const MaybeArray& hidden, const MaybeArray& cell,
          const MaybeArray& lengths, const std::optional<std::vector<std::int64_t>>& batch_sizes, bool bidirectional,
          double dropout, const MaybeArray& key, std::string_view ordering) {
        std::vector<nn::RecurrentWeights> weights;
        weights.reserve(given.size());
        for (const auto& [input, own, input_bias, own_bias, projection] : given)
          weights.push_back({input, own, input_bias, own_bias, projection});
        const nn::RecurrentOptions options{
            hidden,        cell,    lengths, batch_sizes,
            bidirectional, dropout, key,     to_matmul_ordering(private_name + 1, ordering)};
        // A long sequence computes at the call, since the pending graph is bounded.
        const nn::Recurred all = without_gil([&, own = x] { return function(own, weights, options); });
        return all.cell ? std::vector{all.output, all.hidden, *all.cell} : std::vector{all.output, all.hidden};
      },
      "x"_a, "weights"_a, "hidden"_a.none(), "cell"_a.none(), "lengths"_a.none(), "batch_sizes"_a.none(),
      "bidirectional"_a, "dropout"_a, "dropout_key"_a.none(), "ordering"_a);
}

void bind_ctc_loss(nb::module_& module) {
  module.def(
      "_ctc_loss",
      [](const MaybeArray& gradient, const Array& log_probs, const Array& targets, const MaybeArray& input_lengths,
         const MaybeArray& target_lengths, std::int64_t blank, bool zero_infinity) {
        const nn::CtcOptions options{input_lengths, target_lengths, blank, zero_infinity};
        return launched([&] {
          return gradient ? nn::ctc_loss_backward(*gradient, log_probs, targets, options)
                          : nn::ctc_loss(log_probs, targets, options);
        });
      },
      "gradient"_a.none(), "log_probs"_a, "targets"_a, "input_lengths"_a.none(), "target_lengths"_a.none(), "blank"_a,
      "zero_infinity"_a);
}

}  // namespace

void bind_sequences(nb::module_& module) {
  bind_recurrent(module, "_lstm", nn::lstm);
  bind_recurrent(module, "_gru", nn::gru);
  bind_ctc_loss(module);
  module.def(
      "_embedding_bag",
      [](const Array& weight, const Array& indices, const MaybeArray& offsets, std::string_view mode,
         const MaybeArray& factors, std::optional<std::int64_t> padding_index) {
        const nn::BagOptions options{offsets, to_bag_mode(mode), factors, padding_index};
        return launched_together([&] { return bridge::embedding_bag_with_rows(weight, indices, options); });
      },
      "weight"_a, "indices"_a, "offsets"_a.none(), "mode"_a, "per_sample_weights"_a.none(), "padding_index"_a.none());
  module.def("_logcumsumexp",
             [](const Array& x, std::int64_t axis) { return launched([&] { return nn::logcumsumexp(x, axis); }); });
  module.def("_cond", [](const Array& condition, const std::vector<Array>& if_true,
                         const std::vector<Array>& if_false) {
    return launched_together([&] { return nn::cond(condition, [&] { return if_true; }, [&] { return if_false; }); });
  });
  module.def("_as_strided_scatter", [](const Array& x, const Array& values, const Shape& strides, std::int64_t offset) {
    return launched([&] { return nn::as_strided_scatter(x, values, strides, offset); });
  });
}

}  // namespace isobit::python
