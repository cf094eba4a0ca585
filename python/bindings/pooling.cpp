#include <nanobind/stl/pair.h>

#include "bindings.h"

namespace isobit::python {
namespace {

/// Binds a function so that, on shared memory, it is launched without the GIL.
template <class... Arguments>
void def_launched(nb::module_& module, const char* name, Array (*function)(Arguments...)) {
  module.def(name, [function](Arguments... arguments) { return launched([&] { return function(arguments...); }); });
}

/// The same, for a function that has two results.
template <class Both, class... Arguments>
void def_launched_pair(nb::module_& module, const char* name, Both (*function)(Arguments...)) {
  module.def(name, [function](Arguments... arguments) {
    const ops::OneCall call;
    auto [first, second] = function(arguments...);
    for (Array* each : {&first, &second}) {
      if (call.must_launch(*each)) *each = without_gil([&] { return call.finish(*each); });
    }
    return std::pair(first, second);
  });
}

void bind_pooling_options(nb::module_& module) {
  nb::class_<nn::Windows>(module, "_Windows").def(nb::init<Shape, Shape, Shape, Shape, bool>());
  nb::class_<nn::AvgPoolOptions>(module, "_AvgPoolOptions")
      .def(nb::init<bool, std::optional<std::int64_t>>(), "count_include_pad"_a, "divisor_override"_a.none());
  nb::enum_<nn::PadMode>(module, "_PadMode")
      .value("constant", nn::PadMode::constant)
      .value("reflect", nn::PadMode::reflect)
      .value("replicate", nn::PadMode::replicate)
      .value("circular", nn::PadMode::circular);
  nb::enum_<nn::Interpolation>(module, "_Interpolation")
      .value("nearest", nn::Interpolation::nearest)
      .value("nearest_exact", nn::Interpolation::nearest_exact)
      .value("linear", nn::Interpolation::linear)
      .value("cubic", nn::Interpolation::cubic)
      .value("area", nn::Interpolation::area);
  nb::enum_<nn::GridPadding>(module, "_GridPadding")
      .value("zeros", nn::GridPadding::zeros)
      .value("border", nn::GridPadding::border)
      .value("reflection", nn::GridPadding::reflection);
  nb::class_<nn::InterpolateOptions>(module, "_InterpolateOptions")
      .def(nb::init<nn::Interpolation, bool, bool, std::vector<double>>());
  nb::class_<nn::GridSampleOptions>(module, "_GridSampleOptions")
      .def(nb::init<nn::Interpolation, nn::GridPadding, bool>());
}

}  // namespace

void bind_pooling(nb::module_& module) {
  bind_pooling_options(module);
  def_launched(module, "_max_pool", &nn::max_pool);
  def_launched_pair(module, "_max_pool_with_indices", &nn::max_pool_with_indices);
  def_launched(module, "_max_pool_backward", &nn::max_pool_backward);
  def_launched(module, "_avg_pool", &nn::avg_pool);
  def_launched(module, "_avg_pool_backward", &nn::avg_pool_backward);
  def_launched(module, "_adaptive_max_pool", &nn::adaptive_max_pool);
  def_launched_pair(module, "_adaptive_max_pool_with_indices", &nn::adaptive_max_pool_with_indices);
  def_launched(module, "_adaptive_max_pool_backward", &nn::adaptive_max_pool_backward);
  def_launched(module, "_adaptive_avg_pool", &nn::adaptive_avg_pool);
  def_launched(module, "_adaptive_avg_pool_backward", &nn::adaptive_avg_pool_backward);
  def_launched_pair(module, "_fractional_max_pool", &nn::fractional_max_pool);
  def_launched(module, "_fractional_max_pool_backward", &nn::fractional_max_pool_backward);
  def_launched(module, "_unfold", &nn::unfold);
  def_launched(module, "_fold", &nn::fold);
  def_launched(module, "_pad", &nn::pad);
  def_launched(module, "_pad_backward", &nn::pad_backward);
  def_launched(module, "_interpolate", &nn::interpolate);
  def_launched(module, "_interpolate_backward", &nn::interpolate_backward);
  def_launched(module, "_grid_sample", &nn::grid_sample);
  def_launched_pair(module, "_grid_sample_backward", &nn::grid_sample_backward);
  def_launched(module, "_affine_grid", &nn::affine_grid);
  def_launched(module, "_affine_grid_backward", &nn::affine_grid_backward);
}

}  // namespace isobit::python
