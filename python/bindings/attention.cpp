#include <nanobind/stl/tuple.h>

#include "bindings.h"

namespace isobit::python {
namespace {

// An array converts to an integer, by waiting for it, so it is tried first.
using GivenPosition = std::optional<std::variant<Array, std::int64_t>>;
using MaybeArray = std::optional<Array>;

std::optional<nn::KeyPosition> to_position(const GivenPosition& given) {
  if (!given) return std::nullopt;
  return std::visit([](const auto& position) { return nn::KeyPosition(position); }, *given);
}

/// `launched`, for one of the results of a call.
void finish(const ops::OneCall& call, Array& result) {
  if (call.must_launch(result)) result = without_gil([&] { return call.finish(result); });
}

}  // namespace

void bind_attention(nb::module_& module) {
  using Options = nn::AttentionOptions;
  nb::class_<Options>(module, "_AttentionOptions")
      .def(
          "__init__",
          [](Options* self, bool causal, std::optional<double> scale, std::optional<std::int64_t> window,
             std::optional<double> softcap, double dropout, std::string_view ordering, const GivenPosition& key_start,
             const GivenPosition& key_stop, const GivenPosition& query_start, const GivenPosition& evicted,
             const MaybeArray& offsets, const MaybeArray& key_offsets, const MaybeArray& block_table,
             const MaybeArray& mask, const MaybeArray& sinks, const MaybeArray& dropout_key) {
            new (self) Options{causal,
                               scale,
                               to_position(key_start),
                               to_position(key_stop),
                               to_position(query_start),
                               to_matmul_ordering("attention", ordering),
                               window,
                               to_position(evicted),
                               offsets,
                               key_offsets,
                               block_table,
                               mask,
                               softcap,
                               sinks,
                               dropout,
                               dropout_key};
          },
          "causal"_a, "scale"_a.none(), "window"_a.none(), "softcap"_a.none(), "dropout"_a, "ordering"_a,
          "key_start"_a.none(), "key_stop"_a.none(), "query_start"_a.none(), "evicted"_a.none(), "offsets"_a.none(),
          "key_offsets"_a.none(), "block_table"_a.none(), "mask"_a.none(), "sinks"_a.none(), "dropout_key"_a.none());

  module.def("_attention", [](const Array& q, const Array& k, const Array& v, const Options& options) {
    return launched([&] { return nn::attention(q, k, v, options); });
  });
  module.def("_attention_with_lse", [](const Array& q, const Array& k, const Array& v, const Options& options) {
    const ops::OneCall call;
    nn::Attended all = nn::attention_with_lse(q, k, v, options);
    for (Array* each : {&all.result, &all.lse}) finish(call, *each);
    return std::tuple(all.result, all.lse);
  });
  module.def("_attention_backward", [](const Array& gradient, const Array& q, const Array& k, const Array& v,
                                       const Array& result, const Array& lse, const Options& options, bool wants_mask) {
    const ops::OneCall call;
    nn::AttentionGradients all = nn::attention_backward(gradient, q, k, v, {result, lse}, options, wants_mask);
    for (Array* each : {&all.q, &all.k, &all.v}) finish(call, *each);
    for (MaybeArray* each : {&all.mask, &all.sinks}) {
      if (*each) finish(call, **each);
    }
    return std::tuple(all.q, all.k, all.v, all.mask, all.sinks);
  });
}

}  // namespace isobit::python
