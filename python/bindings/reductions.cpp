#include "bindings.h"

namespace isobit::python {
namespace {

using MaybeArray = std::optional<Array>;

template <class Options>
using Reduction = Array (*)(const Array&, const ReducedAxes&, const Options&);

void bind(nb::module_& module, const char* op, Reduction<ReduceOptions> reduce, const char* summary) {
  module.def(
      op,
      [=](const Array& x, const MaybeAxes& axis, MaybeDType dtype, bool keepdims, std::string_view ordering) {
        return launched([&] { return reduce(x, to_axes(axis), {keepdims, dtype, to_ordering(op, ordering)}); });
      },
      "x"_a, "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(), "keepdims"_a = false, "ordering"_a = "tree",
      summary);
}

/// This form is for a reduction with one more option, which is a number.
template <class Options>
void bind(nb::module_& module, const char* op, Reduction<Options> reduce, const auto& option, const char* summary) {
  module.def(
      op,
      [=](const Array& x, const MaybeAxes& axis, double number, MaybeDType dtype, bool keepdims,
          std::string_view ordering) {
        return launched([&] { return reduce(x, to_axes(axis), {keepdims, dtype, to_ordering(op, ordering), number}); });
      },
      "x"_a, "axis"_a = nb::none(), nb::kw_only(), option, "dtype"_a = nb::none(), "keepdims"_a = false,
      "ordering"_a = "tree", summary);
}

void bind_scan(nb::module_& module, const char* op, decltype(&cumulative_sum) scan, const char* summary) {
  module.def(
      op,
      [=](const Array& x, std::optional<std::int64_t> axis, MaybeDType dtype, bool include_initial,
          std::string_view ordering) {
        const ScanOptions options{include_initial, dtype, to_ordering(op, ordering)};
        return include_initial ? without_gil([&, own = x] { return scan(own, axis, options); })
                               : launched([&] { return scan(x, axis, options); });
      },
      "x"_a, "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(), "include_initial"_a = false,
      "ordering"_a = "tree", summary);
}

void bind_running_extreme(nb::module_& module, const char* op, decltype(&cumulative_max) scan, const char* summary) {
  module.def(
      op, [=](const Array& x, std::optional<std::int64_t> axis) { return launched([&] { return scan(x, axis); }); },
      "x"_a, "axis"_a = nb::none(), summary);
}

void bind_row_ops(nb::module_& module) {
  const auto axis = "axis"_a.none();
  module.def(
      "_softmax",
      [](const Array& x, const MaybeAxes& axes) { return launched([&] { return nn::softmax(x, to_axes(axes)); }); },
      "x"_a, axis);
  module.def(
      "_log_softmax",
      [](const Array& x, const MaybeAxes& axes) { return launched([&] { return nn::log_softmax(x, to_axes(axes)); }); },
      "x"_a, axis);
  module.def(
      "_logsumexp",
      [](const Array& x, const MaybeAxes& axes, bool keepdims) {
        return launched([&] { return nn::logsumexp(x, to_axes(axes), keepdims); });
      },
      "x"_a, "axis"_a.none(), "keepdims"_a);
  module.def(
      "_rms_norm",
      [](const Array& x, const MaybeArray& weight, double eps, const MaybeAxes& axes) {
        return launched([&] { return nn::rms_norm(x, weight, {eps, to_axes(axes)}); });
      },
      "x"_a, "weight"_a.none(), "eps"_a, axis);
  module.def(
      "_layer_norm",
      [](const Array& x, const MaybeArray& weight, const MaybeArray& bias, double eps, const MaybeAxes& axes) {
        return launched([&] { return nn::layer_norm(x, weight, bias, {eps, to_axes(axes)}); });
      },
      "x"_a, "weight"_a.none(), "bias"_a.none(), "eps"_a, axis);
}

}  // namespace

void bind_reductions(nb::module_& module) {
  bind(module, "sum", sum, "Adds in a fixed order. Bool and integers give int64, or uint64 if unsigned.");
  bind(module, "prod", prod, "Multiplies in a fixed order. By default, real floats cannot overflow on the way.");
  bind(module, "max", max, "The greatest element. NaN wins, and -0 < +0.");
  bind(module, "min", min, "The least element. NaN wins, and -0 < +0.");
  bind(module, "argmax", argmax, "The position of the first NaN, or else of the first greatest element.");
  bind(module, "argmin", argmin, "The position of the first NaN, or else of the first least element.");
  bind(module, "all", all, "Whether no element is zero.");
  bind(module, "any", any, "Whether some element is not zero.");
  bind(module, "count_nonzero", count_nonzero, "How many elements are not zero.");
  bind(module, "mean", mean, "sum(x) / N. Bool and integers give the default float.");
  bind<VarianceOptions>(module, "var", var, "correction"_a = 0.0, "sum(abs(x - mean)**2) / (N - correction).");
  bind<VarianceOptions>(module, "std", isobit::std, "correction"_a = 0.0, "The square root of var.");
  bind<NormOptions>(module, "vector_norm", vector_norm, "ord"_a = 2.0, "sum(abs(x)**ord) ** (1 / ord), or its limit.");
  bind_scan(module, "cumulative_sum", cumulative_sum, "Element i is sum(x[:i + 1]), bit for bit.");
  bind_scan(module, "cumulative_prod", cumulative_prod, "Element i is prod(x[:i + 1]), bit for bit.");
  bind_running_extreme(module, "cumulative_max", cumulative_max, "Element i is max(x[:i + 1]).");
  bind_running_extreme(module, "cumulative_min", cumulative_min, "Element i is min(x[:i + 1]).");
  bind_row_ops(module);
}

}  // namespace isobit::python
