#include "isobit/pooling.h"

#include <cmath>

#include "bridge/arrays.h"
#include "isobit/elementwise.h"
#include "ops/pooling/kernels.h"
#include "ops/reduce/reducing.h"

namespace isobit::nn {
namespace {

namespace pooling = ops::pooling;

pooling::Windowing pooled_windows(std::string_view op, const Shape& input, const Windows& given, bool takes_dilation) {
  pooling::Windowing over = pooling::sliding_windows(op, input, given);
  for (const pooling::Window& window : over.windows) {
    require(takes_dilation || window.dilation == 1, "{}: takes no dilation, and it is {}; leave it out", op,
            given.dilation);
    require(window.padding <= window.extent() / 2,
            "{}: the padding {} is more than half of a window of {} with the dilation {}; pad less, or call pad first",
            op, given.padding, given.kernel_size, given.dilation);
  }
  return over;
}

/// Whether there is one window, which holds every element and no padding.
bool is_global(const Shape& input, const pooling::Windowing& over) {
  for (int axis = 2; axis < length(input); ++axis) {
    const pooling::Window& window = over.windows[axis - 2];
    const bool is_whole = window.size == input[axis] && window.padding == 0 && window.dilation == 1;
    if (over.shape[axis] != 1 || !(window.is_adaptive() || is_whole)) return false;
  }
  return true;
}

Axes axes_from(int first, int end, int step = 1) {
  Axes axes;
  for (int axis = first; axis < end; axis += step) axes.push_back(axis);
  return axes;
}

void require_ordered_elements(std::string_view op, const Array& x) {
  require<TypeError>(!is_complex(x.dtype()) && x.dtype() != bool_, "{}: does not take {}; cast it to a real dtype", op,
                     x.dtype());
}

/// The maximum along the last axis, which is kept, by reductions.
Pooled maxima_of_rows(const Array& rows) {
  const Array first = argmax(rows, -1, {.keepdims = true});
  const Array values = bridge::take_in_range(rows, first, -1);
  if (!is_float(rows.dtype())) return {values, first};
  const Array last = rows.dim(-1) - 1 - argmax(flip(rows, Axes{-1}), -1, {.keepdims = true});
  return {where(isnan(values), NAN, values), where(isnan(values), last, first)};
}

std::vector<Array> pooled_maxima(std::string_view op, const Array& x, const pooling::Windowing& over,
                                 bool wants_indices) {
  require_ordered_elements(op, x);
  // A walk would give each plane to one thread.
  constexpr int64_t least_reduced = 256;
  const int64_t plane = layout::element_count(pooling::spatial_sizes(x.shape()));
  if (plane < least_reduced || !is_global(x.shape(), over)) return pooling::window_maxima(x, over, wants_indices);
  const ops::OneCall call;
  const auto [values, indices] = maxima_of_rows(reshape(x, {x.dim(0), x.dim(1), plane}));
  return {call.finish(reshape(values, over.shape)), call.finish(reshape(indices, over.shape))};
}

void check_indices(std::string_view op, const Array& gradient, const Array& indices) {
  require(indices.shape() == gradient.shape(), "{}: the indices have the shape {}; give those of the forward pass, {}",
          op, indices.shape(), gradient.shape());
  require<TypeError>(indices.dtype() == int64, "{}: the indices are {}; give those of the forward pass, in int64", op,
                     indices.dtype());
  ops::check_same_device(op, gradient.device(), indices.device());
}

Array pooled_maxima_backward(std::string_view op, const Array& gradient, const Array& indices, const Shape& input,
                             const pooling::Windowing& over) {
  pooling::check_gradient(op, gradient, over.shape);
  check_indices(op, gradient, indices);
  return pooling::window_maxima_backward(gradient, indices, over.windows, input);
}

pooling::Divisor divisor_of(std::string_view op, const AvgPoolOptions& options) {
  require(options.divisor_override != 0, "{}: the divisor_override is 0; give another, or none", op);
  return {options.count_include_pad, options.divisor_override.value_or(0)};
}

int64_t global_divisor(const Shape& input, pooling::Divisor divisor) {
  return divisor.fixed != 0 ? divisor.fixed : layout::element_count(pooling::spatial_sizes(input));
}

/// Whether adaptive windows have one size along each axis, and overlap along some.
bool overlap_evenly(const Shape& input, const pooling::Windowing& over) {
  bool overlap = false;
  for (int axis = 2; axis < length(input); ++axis) {
    if (!over.windows[axis - 2].is_adaptive() || over.shape[axis] == 0) return false;
    const int64_t rest = input[axis] % over.shape[axis];
    if (rest != 0 && over.shape[axis] % rest != 0) return false;
    overlap = overlap || rest != 0;
  }
  return overlap;
}

/// Gathers such windows, and takes the `mean` of each.
Array means_of_windows(const Array& x, const Shape& result) {
  std::vector<Array> indices;
  Shape split{x.dim(0), x.dim(1)};
  for (int axis = 2; axis < x.ndim(); ++axis) {
    const int64_t width = ceil_div(x.dim(axis), result[axis]);
    const Array starts = floor_divide(pooling::indices_below(result[axis], x) * x.dim(axis), result[axis]);
    indices.push_back(ops::flat(expand_dims(starts, {1}) + pooling::indices_below(width, x)));
    split.push_back(result[axis]);
    split.push_back(width);
  }
  return mean(reshape(pooling::take_each(x, 2, indices), split), axes_from(3, length(split), 2));
}

Array pooled_averages(std::string_view op, const Array& given, const pooling::Windowing& over,
                      pooling::Divisor divisor) {
  const ops::OneCall call;
  const Array x = astype(given, pooling::float_dtype(op, given.dtype()));
  if (is_global(x.shape(), over)) {
    const Array total = sum(ops::accumulated(x, x.dtype()), axes_from(2, x.ndim()), {.keepdims = true});
    return call.finish(astype(ops::divided(total, global_divisor(x.shape(), divisor)), x.dtype()));
  }
  return call.finish(overlap_evenly(x.shape(), over) ? means_of_windows(x, over.shape)
                                                     : pooling::window_averages(x, over, divisor));
}

Array pooled_averages_backward(std::string_view op, const Array& gradient, const Shape& input,
                               const pooling::Windowing& over, pooling::Divisor divisor) {
  pooling::check_gradient(op, gradient, over.shape);
  if (!is_global(input, over)) return pooling::window_averages_backward(gradient, over.windows, input, divisor);
  const ops::OneCall call;
  const Array share = ops::divided(ops::accumulated(gradient, gradient.dtype()), global_divisor(input, divisor));
  return call.finish(broadcast_to(astype(0 + share, gradient.dtype()), input));
}

pooling::Windowing windows_of_gradient(std::string_view op, const Array& gradient, const Shape& input) {
  pooling::check_spatial(op, input);
  require(gradient.ndim() == length(input), "{}: the gradient has the shape {}; give it as many axes as the input's {}",
          op, gradient.shape(), input);
  return pooling::adaptive_windows(op, input, pooling::spatial_sizes(gradient.shape()));
}

/// Where the fractional windows start along an axis, for each plane.
Array fractional_starts(const Array& samples, int64_t room, int64_t count) {
  const Array numbers = pooling::indices_below(count, samples);
  if (count == 1) return numbers + room;
  const Array step = full({}, room, {samples.dtype(), samples.device()}) / (count - 1);
  const Array starts =
      astype((astype(numbers, samples.dtype()) + samples) * step, int64) - astype(samples * step, int64);
  return where(numbers == count - 1, room, clip(starts, 0, room));
}

}  // namespace

Array max_pool(const Array& x, const Windows& windows) {
  return pooled_maxima("max_pool", x, pooled_windows("max_pool", x.shape(), windows, true), false)[0];
}

Pooled max_pool_with_indices(const Array& x, const Windows& windows) {
  const std::vector<Array> both =
      pooled_maxima("max_pool", x, pooled_windows("max_pool", x.shape(), windows, true), true);
  return {both[0], both[1]};
}

Array max_pool_backward(const Array& gradient, const Array& indices, const Shape& input_shape, const Windows& windows) {
  constexpr const char* op = "max_pool_backward";
  return pooled_maxima_backward(op, gradient, indices, input_shape, pooled_windows(op, input_shape, windows, true));
}

Array adaptive_max_pool(const Array& x, const Shape& output_size) {
  constexpr const char* op = "adaptive_max_pool";
  return pooled_maxima(op, x, pooling::adaptive_windows(op, x.shape(), output_size), false)[0];
}

Pooled adaptive_max_pool_with_indices(const Array& x, const Shape& output_size) {
  constexpr const char* op = "adaptive_max_pool";
  const std::vector<Array> both = pooled_maxima(op, x, pooling::adaptive_windows(op, x.shape(), output_size), true);
  return {both[0], both[1]};
}

Array adaptive_max_pool_backward(const Array& gradient, const Array& indices, const Shape& input_shape) {
  constexpr const char* op = "adaptive_max_pool_backward";
  return pooled_maxima_backward(op, gradient, indices, input_shape, windows_of_gradient(op, gradient, input_shape));
}

Array avg_pool(const Array& x, const Windows& windows, const AvgPoolOptions& options) {
  constexpr const char* op = "avg_pool";
  return pooled_averages(op, x, pooled_windows(op, x.shape(), windows, false), divisor_of(op, options));
}

Array avg_pool_backward(const Array& gradient, const Shape& input_shape, const Windows& windows,
                        const AvgPoolOptions& options) {
  constexpr const char* op = "avg_pool_backward";
  return pooled_averages_backward(op, gradient, input_shape, pooled_windows(op, input_shape, windows, false),
                                  divisor_of(op, options));
}

Array adaptive_avg_pool(const Array& x, const Shape& output_size) {
  constexpr const char* op = "adaptive_avg_pool";
  return pooled_averages(op, x, pooling::adaptive_windows(op, x.shape(), output_size), {});
}

Array adaptive_avg_pool_backward(const Array& gradient, const Shape& input_shape) {
  constexpr const char* op = "adaptive_avg_pool_backward";
  return pooled_averages_backward(op, gradient, input_shape, windows_of_gradient(op, gradient, input_shape), {});
}

Pooled fractional_max_pool(const Array& x, const Shape& kernel_size, const Shape& output_size, const Array& samples) {
  constexpr const char* op = "fractional_max_pool";
  pooling::check_spatial(op, x.shape());
  require_ordered_elements(op, x);
  const Shape widths = pooling::for_each_axis(op, "kernel_size", kernel_size, x.shape(), 1);
  const Shape counts = pooling::for_each_axis(op, "output_size", output_size, x.shape(), 1);
  const int axes = length(widths);
  const Shape of_samples{x.dim(0), x.dim(1), axes};
  require(samples.shape() == of_samples, "{}: the samples have the shape {}; give one for each plane and axis, {}", op,
          samples.shape(), of_samples);
  ops::check_same_device(op, x.device(), samples.device());
  const ops::OneCall call;
  const Array wide = ops::accumulated(samples, pooling::float_dtype(op, samples.dtype()));
  // These are (batch, channels, window's indices..., indices within it...).
  Array positions = zeros(Shape(2 + 2 * axes, 1), {int64, x.device()});
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t room = x.dim(2 + axis) - widths[axis];
    require(counts[axis] - 1 <= room, "{}: {} windows of {} do not fit the shape {}; ask for fewer or smaller ones", op,
            counts, widths, x.shape());
    Shape spread(2 + 2 * axes, 1);
    spread[2 + axes + axis] = widths[axis];
    const Array within = reshape(pooling::indices_below(widths[axis], x), spread);
    const Array starts = fractional_starts(wide[{ellipsis, Slice{axis, axis + 1}}], room, counts[axis]);
    spread = pooling::with_sizes(x.shape(), Shape(2 * axes, 1));
    spread[2 + axis] = counts[axis];
    positions = positions * x.dim(2 + axis) +
                reshape(broadcast_to(starts, {x.dim(0), x.dim(1), counts[axis]}), spread) + within;
  }
  const Shape planes{x.dim(0), x.dim(1), 1, layout::element_count(pooling::spatial_sizes(x.shape()))};
  positions = reshape(positions, {x.dim(0), x.dim(1), layout::element_count(counts), layout::element_count(widths)});
  const auto [values, places] = maxima_of_rows(bridge::take_in_range(reshape(x, planes), positions, -1));
  const Shape shape = pooling::with_sizes(x.shape(), counts);
  return {call.finish(reshape(values, shape)),
          call.finish(reshape(bridge::take_in_range(positions, places, -1), shape))};
}

Array fractional_max_pool_backward(const Array& gradient, const Array& indices, const Shape& input_shape) {
  constexpr const char* op = "fractional_max_pool_backward";
  pooling::check_gradient(op, gradient, windows_of_gradient(op, gradient, input_shape).shape);
  check_indices(op, gradient, indices);
  const ops::OneCall call;
  const Shape planes{gradient.dim(0) * gradient.dim(1), layout::element_count(pooling::spatial_sizes(input_shape))};
  const Shape rows{planes[0], layout::element_count(pooling::spatial_sizes(gradient.shape()))};
  const Array terms = reshape(ops::accumulated(gradient, gradient.dtype()), rows);
  const Array sums = zeros(planes, {terms.dtype(), terms.device()})
                         .at({expand_dims(pooling::indices_below(planes[0], terms), {1}), reshape(indices, rows)})
                         .add(terms);
  return call.finish(reshape(astype(sums, gradient.dtype()), input_shape));
}

}  // namespace isobit::nn
