#include <algorithm>

#include "conformance/suite.h"
#include "isobit/isobit.h"

namespace isobit::conformance {
namespace {

using nn::Interpolation;

/// An array of that shape, whose channels are innermost in memory.
Array channels_last(In x, Shape shape, int number = 0) {
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return moveaxis(x.tame(shape, number), {-1}, {1});
}

Array end_to_end(const std::vector<Array>& results) { return concat(results, std::nullopt); }

Array max_pooled(In x, const Array& image, const nn::Windows& windows) {
  const auto [result, indices] = nn::max_pool_with_indices(image, windows);
  return end_to_end({result, nn::max_pool_backward(x.tame(result.shape(), 1), indices, image.shape(), windows)});
}

Array avg_pooled(const Array& image, const nn::Windows& windows, bool counts_padding) {
  const Array result = nn::avg_pool(image, windows, {counts_padding});
  return end_to_end({result, nn::avg_pool_backward(result, image.shape(), windows, {counts_padding})});
}

Array adaptively_pooled(In x) {
  const Array image = x.tame({2, 6, 11, 7});
  const Array means = nn::adaptive_avg_pool(image, {4, 9});
  const Array indices = nn::adaptive_max_pool_with_indices(image, {4, 9}).indices;
  return end_to_end({means, nn::adaptive_avg_pool(image, {2, 3}), nn::adaptive_avg_pool(image, {1}),
                     nn::adaptive_avg_pool_backward(means, image.shape()),
                     nn::adaptive_max_pool_backward(means, indices, image.shape())});
}

Array fractionally_pooled(In x) {
  const Array image = x.tame({2, 3, 11, 9});
  const auto [result, indices] = nn::fractional_max_pool(image, {3, 2}, {7, 5}, abs(x.tame({2, 3, 2}, 1)) / 5);
  return end_to_end({result, nn::fractional_max_pool_backward(result, indices, image.shape())});
}

Array folded(In x) {
  const nn::Windows windows{{3, 2}, {2, 1}, {1, 2}, {1, 3}};
  return nn::fold(nn::unfold(x.tame({2, 5, 9, 8}), windows) * x.tame({30, 1}, 1), {9, 8}, windows);
}

Array padded_and_back(In x) {
  const nn::PadWidths widths{{3, 2}, {-1, 4}};
  std::vector<Array> results;
  for (const nn::PadMode mode : {nn::PadMode::reflect, nn::PadMode::replicate, nn::PadMode::circular})
    results.push_back(nn::pad_backward(nn::pad(x.tame({3, 4, 7}), widths, mode) * x.tame({9, 10}, 1), widths, mode));
  return end_to_end(results);
}

Array interpolated(const Array& image, const nn::InterpolateOptions& options) {
  const Array result = nn::interpolate(image, {5, 17}, options);
  return end_to_end({result, nn::interpolate_backward(result, image.shape(), options)});
}

Array grid_sampled(In x, const nn::GridSampleOptions& options) {
  const Array image = x.tame({2, 3, 6, 5});
  const Array grid = nn::affine_grid(x.tame({2, 2, 3}, 1) / 4, {4, 7}, options.align_corners);
  const Array result = nn::grid_sample(image, grid, options);
  const auto [of_image, of_grid] = nn::grid_sample_backward(result, image, grid, options);
  return end_to_end({result, of_image, of_grid, nn::affine_grid_backward(of_grid, options.align_corners)});
}

}  // namespace

// clang-format off
CaseGroup pooling_cases() {
  const std::vector single{float32};
  const std::vector real_floats{bfloat16, float32, float64};
  return {"pooling", {
    {"max_pool", real_floats, [](In x) { return max_pooled(x, channels_last(x, {2, 16, 9, 8}), {{3}, {2}, {1}}); }},
    {"max_pool_rows", {float16, float32}, [](In x) { return max_pooled(x, x.tame({2, 2, 6, 37}), {{3}, {2}, {1}}); }},
    {"max_pool_dilated", single, [](In x) { return max_pooled(x, x.tame({1, 9, 9, 8, 13}), {{4}, {3}, {2}, {2}, true}); }},
    {"avg_pool", real_floats, [](In x) { return avg_pooled(channels_last(x, {2, 12, 9, 8}), {{3}, {2}, {1}, {1}, true}, true); }},
    {"avg_pool_rows", single, [](In x) { return avg_pooled(x.tame({2, 3, 50}), {{5}, {3}, {2}}, false); }},
    {"adaptive_pool", {bfloat16, float32}, adaptively_pooled},
    {"fractional_pool", single, fractionally_pooled},
    {"fold", {int32, bfloat16, float32}, folded},
    {"pad_backward", {bfloat16, float32}, padded_and_back},
    {"resize_nearest", single, [](In x) { return interpolated(x.tame({2, 3, 12, 7}), {Interpolation::nearest_exact}); }},
    {"resize_linear", real_floats, [](In x) { return interpolated(channels_last(x, {2, 8, 12, 7}), {Interpolation::linear}); }},
    {"resize_cubic", single, [](In x) { return interpolated(x.tame({2, 3, 12, 7}), {Interpolation::cubic, true}); }},
    {"resize_antialias", single, [](In x) { return interpolated(x.tame({2, 3, 23, 7}), {Interpolation::cubic, false, true}); }},
    {"grid_sample", {bfloat16, float32}, [](In x) { return grid_sampled(x, {}); }},
    {"grid_sample_cubic", single, [](In x) { return grid_sampled(x, {Interpolation::cubic, nn::GridPadding::reflection, true}); }},
  }};
}
// clang-format on

}  // namespace isobit::conformance
