#include "bindings.h"

namespace isobit::python {

void bind_conv(nb::module_& module) {
  using Options = nn::ConvOptions;
  nb::class_<Options>(module, "_ConvOptions")
      .def(
          "__init__",
          [](Options* self, const char* op, const Sizes& stride, const Sizes& padding, const Sizes& end_padding,
             const Sizes& dilation, std::int64_t groups, bool transposed, const Sizes& output_padding,
             std::string_view ordering) {
            new (self) Options{.stride = to_shape(stride),
                               .padding = to_shape(padding),
                               .end_padding = to_shape(end_padding),
                               .dilation = to_shape(dilation),
                               .groups = groups,
                               .transposed = transposed,
                               .output_padding = to_shape(output_padding),
                               .ordering = to_matmul_ordering(op, ordering)};
          },
          "op"_a, "stride"_a, "padding"_a, "end_padding"_a, "dilation"_a, "groups"_a, "transposed"_a,
          "output_padding"_a, "ordering"_a);

  module.def(
      "_conv",
      [](const Array& x, const Array& weight, const std::optional<Array>& bias, const Options& options) {
        return launched([&] { return nn::conv(x, weight, bias, options); });
      },
      "x"_a, "weight"_a, "bias"_a.none(), "options"_a);
  module.def("_conv_input_gradient",
             [](const Array& gradient, const Array& weight, const Shape& shape, const Options& options) {
               return launched([&] { return nn::conv_input_gradient(gradient, weight, shape, options); });
             });
  module.def("_conv_weight_gradient",
             [](const Array& gradient, const Array& x, const Shape& shape, const Options& options) {
               return launched([&] { return nn::conv_weight_gradient(gradient, x, shape, options); });
             });
}

}  // namespace isobit::python
