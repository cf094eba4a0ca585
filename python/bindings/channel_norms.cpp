#include <nanobind/stl/pair.h>

#include "bindings.h"
#include "bridge/nn.h"

namespace isobit::python {

void bind_channel_norms(nb::module_& module) {
  using Parameter = std::optional<Array>;
  using Pair = std::pair<Array, Array>;
  module.def(
      "_batch_statistics",
      [](const Array& x) {
        // It launches at the call if x is shared memory.
        const nn::Statistics statistics = without_gil([own = x] { return nn::batch_statistics(own); });
        return Pair{statistics.mean, statistics.variance};
      },
      "x"_a);
  module.def(
      "_batch_norm",
      [](const Array& x, const Parameter& weight, const Parameter& bias, const std::optional<Pair>& given, double eps) {
        nn::BatchNormOptions options{eps};
        if (given) options.statistics = {given->first, given->second};
        return launched([&] { return nn::batch_norm(x, weight, bias, options); });
      },
      "x"_a, "weight"_a.none(), "bias"_a.none(), "statistics"_a.none(), "eps"_a);
  module.def(
      "_group_norm",
      [](const Array& x, std::int64_t groups, const Parameter& weight, const Parameter& bias, double eps) {
        return launched([&] { return nn::group_norm(x, groups, weight, bias, {eps}); });
      },
      "x"_a, "groups"_a, "weight"_a.none(), "bias"_a.none(), "eps"_a);
  module.def(
      "_group_statistics",
      [](const Array& x, std::int64_t groups) {
        const nn::Statistics statistics = without_gil([=] { return bridge::group_statistics(x, groups); });
        return Pair{statistics.mean, statistics.variance};
      },
      "x"_a, "groups"_a);
  module.def(
      "_stored_apart", [](const Array& x) { return without_gil([=] { return bridge::stored_apart(x); }); }, "x"_a);
}

}  // namespace isobit::python
