#include "conformance/suite.h"
#include "isobit/isobit.h"

namespace isobit::conformance {
namespace {

/// The result and both gradients, end to end.
Array convolved(In x, const Shape& image, const Shape& weight, const nn::ConvOptions& options) {
  const Array input = x.tame(image);
  const Array filters = x.tame(weight, 1);
  const Array result = nn::conv(input, filters, x.tame({weight[0]}, 2), options);
  const Array gradient = x.tame(result.shape(), 3);
  return concat({result, nn::conv_input_gradient(gradient, filters, image, options),
                 nn::conv_weight_gradient(gradient, input, weight, options)},
                {});
}

Array in_order(In x, Ordering ordering) {
  return convolved(x, {1, 8, 5, 4}, {16, 8, 3, 2}, {.padding = {1}, .ordering = ordering});
}

Array in_two_chains(In x) {
  return nn::conv_weight_gradient(x.tame({1, 2, 4200}), x.tame({1, 1, 4201}, 1), {2, 1, 2},
                                  {.ordering = Ordering::hopper});
}

}  // namespace

// clang-format off
CaseGroup conv_cases() {
  return {"convolution", {
    {"conv", {float32, float64}, [](In x) { return convolved(x, {2, 32, 4, 5}, {12, 32, 3, 3}, {.padding = {1}}); }},
    {"conv_strided", {bfloat16}, [](In x) { return convolved(x, {2, 3, 23}, {10, 3, 5}, {.stride = {2}, .padding = {2}}); }},
    {"conv_depthwise", {float32}, [](In x) { return convolved(x, {1, 8, 3, 4, 5}, {8, 1, 2, 3, 2}, {.padding = {1}, .dilation = {1, 1, 2}, .groups = 8}); }},
    {"conv_hopper", {bfloat16}, [](In x) { return in_order(x, Ordering::hopper); }},
    {"conv_ampere", {float16}, [](In x) { return in_order(x, Ordering::ampere); }},
    {"conv_chains", {bfloat16}, in_two_chains},
  }};
}
// clang-format on

}  // namespace isobit::conformance
