#include <nanobind/stl/pair.h>

#include <array>

#include "bindings.h"

// isobit/_statistics.py converts lists and NumPy's arrays, and calls these.
namespace isobit::python {
namespace {

template <class Choice, std::size_t count>
Choice choice_named(const char* op, const char* argument, std::string_view name,
                    const std::array<std::pair<const char*, Choice>, count>& choices) {
  std::string names;
  for (const auto& [known, choice] : choices) {
    if (name == known) return choice;
    names += std::string(names.empty() ? "'" : ", '") + known + "'";
  }
  throw ValueError(std::string(op) + ": " + argument + " is one of " + names + ", not '" + std::string(name) + "'");
}

BinRule to_bin_rule(std::string_view name) {
  using enum BinRule;
  return choice_named("histogram", "a rule for bins", name,
                      std::to_array<std::pair<const char*, BinRule>>({{"auto", automatic},
                                                                      {"fd", freedman_diaconis},
                                                                      {"rice", rice},
                                                                      {"scott", scott},
                                                                      {"sqrt", square_root},
                                                                      {"sturges", sturges}}));
}

QuantileMethod to_quantile_method(const char* op, std::string_view name) {
  using enum QuantileMethod;
  return choice_named(
      op, "method", name,
      std::to_array<std::pair<const char*, QuantileMethod>>({{"linear", linear},
                                                             {"lower", lower},
                                                             {"higher", higher},
                                                             {"nearest", nearest},
                                                             {"midpoint", midpoint},
                                                             {"inverted_cdf", inverted_cdf},
                                                             {"averaged_inverted_cdf", averaged_inverted_cdf},
                                                             {"closest_observation", closest_observation},
                                                             {"interpolated_inverted_cdf", interpolated_inverted_cdf},
                                                             {"hazen", hazen},
                                                             {"weibull", weibull},
                                                             {"median_unbiased", median_unbiased},
                                                             {"normal_unbiased", normal_unbiased}}));
}

using Quantiles = Array (*)(const Array&, const std::vector<double>&, const ReducedAxes&, const QuantileOptions&);

void bind_quantiles(nb::module_& module, const char* private_name, Quantiles function) {
  module.def(
      private_name,
      [=](const Array& x, const std::vector<double>& q, const MaybeAxes& axis, std::string_view method, bool keepdims) {
        const QuantileOptions options{to_quantile_method(private_name + 1, method), keepdims};
        return without_gil([&, x] { return function(x, q, to_axes(axis), options); });
      },
      "x"_a, "q"_a, "axis"_a.none(), "method"_a, "keepdims"_a);
}

}  // namespace

void bind_statistics(nb::module_& module) {
  module.def(
      "_histogram",
      [](const Array& x, const std::variant<Array, std::int64_t, std::string>& given,
         std::optional<std::pair<double, double>> range, bool density, const std::optional<Array>& weights) {
        Bins bins;
        if (const auto* edges = std::get_if<Array>(&given)) bins = *edges;
        if (const auto* count = std::get_if<std::int64_t>(&given)) bins = *count;
        if (const auto* rule = std::get_if<std::string>(&given)) bins = to_bin_rule(*rule);
        const Histogram found = without_gil([&, x] { return histogram(x, bins, {range, density, weights}); });
        return to_tuple(std::vector{found.counts, found.edges});
      },
      "x"_a, "bins"_a, "range"_a.none(), "density"_a, "weights"_a.none());
  bind_quantiles(module, "_quantile", quantile);
  bind_quantiles(module, "_percentile", percentile);
  module.def(
      "_interp",
      [](const Operand& x, const Array& xp, const Array& fp, const std::optional<Operand>& left,
         const std::optional<Operand>& right, std::optional<double> period) {
        return without_gil([&, xp, fp] { return interp(x, xp, fp, {left, right, period}); });
      },
      "x"_a, "xp"_a, "fp"_a, "left"_a.none(), "right"_a.none(), "period"_a.none());
}

}  // namespace isobit::python
