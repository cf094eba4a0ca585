#include <cmath>

#include "isobit/resampling.h"
#include "ops/pooling/filters.h"
#include "ops/pooling/kernels.h"
#include "ops/reduce/reducing.h"

namespace isobit::nn {
namespace {

namespace pooling = ops::pooling;

/// An old element, and its weight, for each new one.
struct WeightedTap {
  Array index;
  Array weight;
};

/// How one axis is resampled.
class AxisResampler {
 public:
  /// It computes in the dtype that `x` accumulates in.
  AxisResampler(const Array& x, int64_t old_size, int64_t new_size, double scale, const InterpolateOptions& options)
      : numbers_(pooling::indices_below(new_size, x)),
        dtype_(widened(x.dtype())),
        old_(old_size),
        scale_(scale),
        options_(options) {}

  bool keeps_the_axis() const {
    if (old_ != numbers_.size()) return false;
    if (is_nearest()) return scale_ == 0 || scale_ == 1;
    return options_.mode == Interpolation::linear || options_.antialias;
  }
  bool is_nearest() const {
    return options_.mode == Interpolation::nearest || options_.mode == Interpolation::nearest_exact;
  }

  Array nearest() const {
    const auto old = static_cast<double>(old_);
    const double step = old / (scale_ > 0 ? old * scale_ : static_cast<double>(numbers_.size()));
    const Array places = (astype(numbers_, float32) + (options_.mode == Interpolation::nearest ? 0 : 0.5)) * step;
    return minimum(astype(places, int64), old_ - 1);
  }

  std::vector<WeightedTap> taps() const {
    const Array steps = astype(numbers_, dtype_);
    const Array places = options_.align_corners ? steps * step() : (steps + 0.5) * step() - 0.5;
    if (options_.mode == Interpolation::linear) {
      const Array inside = maximum(places, 0);
      const Array below = minimum(astype(inside, int64), old_ - 1);
      const Array share = minimum(inside - astype(below, dtype_), 1);
      return {{below, 1 - share}, {minimum(below + 1, old_ - 1), share}};
    }
    const Array below = floor(places);
    std::vector<WeightedTap> all;
    for (const Array& weight : pooling::cubic_weights(clip(places - below, 0, 1)))
      all.push_back({clip(minimum(astype(below, int64), old_) + (length(all) - 1), 0, old_ - 1), weight});
    return all;
  }

  pooling::Band band() const {
    if (is_nearest()) {
      const Array sources = nearest();
      return {sources, sources, {}, old_};
    }
    if (options_.antialias) return antialiased();
    // At an end, several taps are one element, whose weight is their sum.
    const std::vector<WeightedTap> all = taps();
    const Array columns = as_column(all[0].index) + pooling::indices_below(length(all), numbers_);
    std::optional<Array> weights;
    for (const auto& [index, weight] : all) {
      const Array own = where(as_column(index) == columns, as_column(weight), 0);
      weights = weights ? *weights + own : own;
    }
    return {all.front().index, all.back().index, weights, old_};
  }

 private:
  static Array as_column(const Array& x) { return expand_dims(x, {1}); }

  /// The distance between new elements, in old ones.
  double step() const {
    const auto old = static_cast<double>(old_);
    const auto fresh = static_cast<double>(numbers_.size());
    if (options_.align_corners) return fresh > 1 ? (old - 1) / (fresh - 1) : 0;
    return scale_ > 0 ? 1 / scale_ : old / fresh;
  }

  pooling::Band antialiased() const {
    const bool is_linear = options_.mode == Interpolation::linear;
    const double stretch = std::max(step(), 1.0);
    const double support = stretch * (is_linear ? 1 : 2);
    const auto width = static_cast<int64_t>(std::min(2 * std::ceil(support) + 1, static_cast<double>(old_)));
    const Array centers = (astype(numbers_, dtype_) + 0.5) * step();
    const Array first = clip(astype(centers - support + 0.5, int64), 0, old_ - 1);
    const Array last = clip(astype(centers + support + 0.5, int64), first + 1, minimum(first + width, old_)) - 1;
    const Array columns = as_column(first) + pooling::indices_below(width, numbers_);
    const Array d = abs((astype(columns, dtype_) - as_column(centers) + 0.5) * (1 / stretch));
    const Array raw = is_linear
                          ? maximum(1 - d, 0)
                          : where(d < 1, pooling::near_cubic(d, -0.5), where(d < 2, pooling::far_cubic(d, -0.5), 0));
    const Array weights = where(columns <= as_column(last), raw, 0);
    const Array total = sum(weights, 1, {.keepdims = true});
    return {first, last, where(total != 0, weights / total, weights), old_};
  }

  Array numbers_;
  DType dtype_;
  int64_t old_;
  double scale_;
  const InterpolateOptions& options_;
};

void check_interpolation(std::string_view op, const Shape& input, const InterpolateOptions& options) {
  pooling::check_spatial(op, input);
  const bool has_weights = options.mode == Interpolation::linear || options.mode == Interpolation::cubic;
  require(has_weights || !(options.align_corners || options.antialias),
          "{}: align_corners and antialias are for the modes linear and cubic; leave them out", op);
  require(options.scales.empty() || length(options.scales) == length(input) - 2,
          "{}: there are {} scales for the shape {}; give one for each spatial axis", op, options.scales.size(), input);
  for (const double scale : options.scales)
    require(scale >= 0 && std::isfinite(scale), "{}: a scale is {}; give a finite number above 0", op, scale);
}

/// The spatial axes of an array whose axes have been put in the order of its memory.
struct Resampling {
  Resampling(const Array& x, const Shape& input, const Shape& result, const InterpolateOptions& options)
      : order(pooling::memory_order(x.ndim(), pooling::is_channels_last(x))), first(order[1] == 1 ? 2 : 1) {
    for (int axis = 2; axis < x.ndim(); ++axis)
      axes.emplace_back(x, input[axis], result[axis], options.scales.empty() ? 0 : options.scales[axis - 2], options);
  }

  Axes order;
  int first;
  std::vector<AxisResampler> axes;
};

/// Mixes two or four taps. `x` may be narrower than the weights.
Array mixed_along(const Array& x, int axis, const std::vector<WeightedTap>& taps) {
  Shape spread(x.ndim() - axis, 1);
  spread[0] = taps[0].index.size();
  const auto element = [&](int tap) {
    return astype(pooling::take_each(x, axis, {taps[tap].index}), widened(x.dtype()));
  };
  const auto weight = [&](int tap) { return reshape(taps[tap].weight, spread); };
  if (taps.size() == 4)
    return element(0) * weight(0) + element(1) * weight(1) + element(2) * weight(2) + element(3) * weight(3);
  const Array low = element(0);
  const Array high = element(1);
  const Array step = high - low;
  // The step from an infinity would turn it into NaN.
  return where(isfinite(step), low + step * weight(1), low * weight(0) + high * weight(1));
}

/// Multiplies each axis that changes by its band, from the first on, and rounds at the end.
Array through_bands(Array x, const Resampling& all, bool transposes) {
  const DType dtype = x.dtype();
  auto left = std::ranges::count(all.axes, false, &AxisResampler::keeps_the_axis);
  for (int axis = 0; axis < length(all.axes); ++axis) {
    if (all.axes[axis].keeps_the_axis()) continue;
    x = pooling::band_product(x, all.first + axis, all.axes[axis].band(), transposes,
                              --left == 0 ? dtype : widened(dtype));
  }
  return x;
}

Array resampled(Array x, const Resampling& all, bool antialias) {
  if (antialias) return through_bands(x, all, false);
  if (all.axes[0].is_nearest()) {
    std::vector<Array> sources;
    sources.reserve(all.axes.size());
    for (const AxisResampler& axis : all.axes) sources.push_back(axis.nearest());
    return pooling::take_each(x, all.first, sources);
  }
  const DType dtype = x.dtype();
  for (int axis = length(all.axes) - 1; axis >= 0; --axis) {
    if (!all.axes[axis].keeps_the_axis()) x = mixed_along(x, all.first + axis, all.axes[axis].taps());
  }
  return astype(x, dtype);
}

}  // namespace

Array interpolate(const Array& x, const Shape& size, const InterpolateOptions& options) {
  constexpr const char* op = "interpolate";
  check_interpolation(op, x.shape(), options);
  const Shape shape = pooling::with_sizes(x.shape(), pooling::for_each_axis(op, "size", size, x.shape(), 1));
  ops::check_shape(op, shape);
  const ops::OneCall call;
  const bool only_moves = options.mode == Interpolation::nearest || options.mode == Interpolation::nearest_exact;
  const Array elements = only_moves ? x : astype(x, pooling::float_dtype(op, x.dtype()));
  if (options.mode == Interpolation::area) return call.finish(adaptive_avg_pool(elements, size));
  const Resampling all(elements, x.shape(), shape, options);
  const Array result = resampled(permute_dims(elements, all.order), all, options.antialias);
  return call.finish(permute_dims(result, pooling::undone(all.order)));
}

Array interpolate_backward(const Array& gradient, const Shape& input_shape, const InterpolateOptions& options) {
  constexpr const char* op = "interpolate_backward";
  check_interpolation(op, input_shape, options);
  pooling::check_spatial(op, gradient.shape());
  const Shape sizes = pooling::for_each_axis(op, "size", pooling::spatial_sizes(gradient.shape()), input_shape, 1);
  pooling::check_gradient(op, gradient, pooling::with_sizes(input_shape, sizes));
  if (options.mode == Interpolation::area) return adaptive_avg_pool_backward(gradient, input_shape);
  const ops::OneCall call;
  const Resampling all(gradient, input_shape, gradient.shape(), options);
  return call.finish(
      permute_dims(through_bands(permute_dims(gradient, all.order), all, true), pooling::undone(all.order)));
}

}  // namespace isobit::nn
