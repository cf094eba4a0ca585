#include "ops/conv/geometry.h"

#include "fusion/windows.h"
#include "ops/arguments.h"

namespace isobit::ops {
namespace {

constexpr int64_t most_window_count = fusion::Windows::most_count;

Shape for_each_spatial_axis(std::string_view op, std::string_view name, const Shape& given, int rank, int64_t least) {
  require(given.size() == 1 || length(given) == rank, "{}: {} is {}; give one number, or one for each of the {} {}", op,
          name, given, rank, "spatial axes");
  require(std::ranges::min(given) >= least && std::ranges::max(given) <= most_window_count,
          "{}: {} is {}; each must be from {} to {}", op, name, given, least, most_window_count);
  return length(given) == rank ? given : Shape(rank, given[0]);
}

void check_channels(std::string_view op, const Shape& input, const Shape& weight, const nn::ConvOptions& options) {
  require(input.size() == weight.size() && input.size() >= 3 && input.size() <= 5,
          "{}: the input is {} and the weight {}; give (batch, channels) and two axes of channels, each followed by "
          "the same 1 to 3 spatial axes",
          op, input, weight);
  check_shape(op, input);
  check_shape(op, weight);
  require(options.groups >= 1 && options.groups <= most_window_count && weight[0] % options.groups == 0,
          "{}: groups is {}, and the weight is {}; groups must be positive and divide the weight's first size", op,
          options.groups, weight);
  const bool agree = options.transposed ? input[1] == weight[0]
                                        : input[1] % options.groups == 0 && input[1] / options.groups == weight[1];
  require(agree, "{}: the input {} has {} channels, which a weight of {} in {} groups does not take; the weight is {}",
          op, input, input[1], weight, options.groups,
          options.transposed ? "(in channels, out channels / groups, taps...)"
                             : "(out channels, in channels / groups, taps...)");
}

/// Whether a count times one of these sizes for each axis is within the limit.
bool is_countable(int64_t count, const SmallVector<ConvAxis>& axes, int64_t ConvAxis::* size) {
  for (const ConvAxis& axis : axes) {
    if (count > most_window_count || axis.*size > most_window_count) return false;
    count *= axis.*size;
  }
  return count <= most_window_count;
}

}  // namespace

ConvGeometry::ConvGeometry(std::string_view op, const Shape& input, const Shape& weight,
                           const nn::ConvOptions& options)
    : groups(options.groups) {
  check_channels(op, input, weight, options);
  samples = input[0];
  channels = weight[1];
  filters = weight[0] / groups;
  const int rank = length(input) - 2;
  const Shape stride = for_each_spatial_axis(op, "stride", options.stride, rank, 1);
  const Shape before = for_each_spatial_axis(op, "padding", options.padding, rank, 0);
  const Shape after = for_each_spatial_axis(op, "padding", options.end_padding.value_or(before), rank, 0);
  const Shape dilation = for_each_spatial_axis(op, "dilation", options.dilation, rank, 1);
  const Shape extra = for_each_spatial_axis(op, "output_padding", options.output_padding, rank, 0);
  for (int i = 0; i < rank; ++i) {
    const int64_t given = input[i + 2];
    const int64_t taps = weight[i + 2];
    require(std::min(given, taps) >= 1 && std::max(given, taps) <= most_window_count,
            "{}: the input is {} and the weight {}; each spatial size must be from 1 to {}", op, input, weight,
            most_window_count);
    require(extra[i] < (options.transposed ? std::max(stride[i], dilation[i]) : 1),
            "{}: output_padding is {}; it is for a transposed convolution, and less than the stride {} or the "
            "dilation {}",
            op, extra, stride, dilation);
    // How far the window reaches past the padding.
    const int64_t reach = (taps - 1) * dilation[i] + 1 - before[i] - after[i];
    const int64_t size = options.transposed ? (given - 1) * stride[i] + reach + extra[i] : given;
    require(options.transposed ? size >= 1 : size >= reach,
            "{}: an input of {} with the weight {}, padding {} and dilation {} leaves no result along axis {}; {}", op,
            input, weight, before, dilation, i + 2, options.transposed ? "pad less" : "pad more, or use fewer taps");
    axes.push_back({.size = size,
                    .positions = options.transposed ? given : (size - reach) / stride[i] + 1,
                    .taps = taps,
                    .stride = stride[i],
                    .padding = before[i],
                    .dilation = dilation[i]});
  }
  require(is_countable(samples, axes, &ConvAxis::size) && is_countable(samples, axes, &ConvAxis::positions) &&
              is_countable(std::max(channels, filters), axes, &ConvAxis::taps),
          "{}: the input is {} and the weight {}; a batch may have {} positions, and a filter as many weights, so "
          "split the batch",
          op, input, weight, most_window_count);
  check_shape(op, image_shape());
  check_shape(op, feature_shape());
}

Shape ConvGeometry::shape_of(int64_t per_group, int64_t ConvAxis::* size) const {
  Shape shape{samples, groups * per_group};
  for (const ConvAxis& axis : axes) shape.push_back(axis.*size);
  return shape;
}

}  // namespace isobit::ops
