#include <cmath>

#include "isobit/resampling.h"
#include "ops/pooling/filters.h"
#include "ops/pooling/kernels.h"
#include "ops/reduce/reducing.h"

namespace isobit::nn {
namespace {

namespace pooling = ops::pooling;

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

  pooling::Neighbours neighbours() const {
    if (is_nearest()) {
      const auto old = static_cast<double>(old_);
      const double distance = old / (scale_ > 0 ? old * scale_ : static_cast<double>(numbers_.size()));
      const Array places = (astype(numbers_, float32) + (options_.mode == Interpolation::nearest ? 0 : 0.5)) * distance;
      return {1, minimum(astype(places, int64), old_ - 1)};
    }
    const Array steps = astype(numbers_, dtype_);
    const Array places = options_.align_corners ? steps * step() : (steps + 0.5) * step() - 0.5;
    if (options_.mode == Interpolation::cubic)
      return {4, minimum(astype(floor(places), int64), old_) - 1, places - floor(places)};
    const Array inside = maximum(places, 0);
    const Array below = minimum(astype(inside, int64), old_ - 1);
    return {2, below, minimum(inside - astype(below, dtype_), 1)};
  }

  pooling::Band band() const {
    if (options_.antialias) return antialiased();
    const pooling::Neighbours all = neighbours();
    if (!all.share) return {all.first, all.first, {}, old_};
    const auto index = [&](int i) { return clip(all.first + i, 0, old_ - 1); };
    const std::array cubic = pooling::cubic_weights(*all.share);
    const std::vector<Array> own =
        all.count == 2 ? std::vector{1 - *all.share, *all.share} : std::vector(cubic.begin(), cubic.end());
    // At an end, several neighbours are one element, whose weight is their sum.
    const Array columns = as_column(index(0)) + pooling::indices_below(all.count, numbers_);
    const auto placed = [&](int i) { return where(as_column(index(i)) == columns, as_column(own[i]), 0); };
    Array weights = placed(0);
    for (int i = 1; i < all.count; ++i) weights = weights + placed(i);
    return {index(0), index(all.count - 1), weights, old_};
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

std::vector<AxisResampler> axis_resamplers(const Array& x, const Shape& input, const Shape& result,
                                           const InterpolateOptions& options) {
  std::vector<AxisResampler> axes;
  for (int axis = 2; axis < x.ndim(); ++axis)
    axes.emplace_back(x, input[axis], result[axis], options.scales.empty() ? 0 : options.scales[axis - 2], options);
  return axes;
}

/// Multiplies each axis that changes by its band, from the first on, and rounds at the end.
Array through_bands(const Array& x, const std::vector<AxisResampler>& axes, bool transposes) {
  const bool is_channels_last = pooling::is_channels_last(x);
  const Axes order = pooling::memory_order(x.ndim(), is_channels_last);
  Array y = permute_dims(x, order);
  auto left = std::ranges::count(axes, false, &AxisResampler::keeps_the_axis);
  for (int axis = 0; axis < length(axes); ++axis) {
    if (axes[axis].keeps_the_axis()) continue;
    y = pooling::band_product(y, axis + (is_channels_last ? 1 : 2), axes[axis].band(), transposes,
                              --left == 0 ? x.dtype() : widened(x.dtype()));
  }
  return permute_dims(y, pooling::undone(order));
}

Array through_neighbours(const Array& x, const std::vector<AxisResampler>& axes, bool is_cubic) {
  if (x.dtype() == complex128) {
    const auto part = [&](const Array& each) { return through_neighbours(each, axes, is_cubic).impl(); };
    return Array(graph::apply(math::complex_op, {part(real(x)), part(imag(x))}, complex128));
  }
  Array y = x;
  std::vector<std::optional<pooling::Neighbours>> together(axes.size());
  for (int axis = length(axes) - 1; axis >= 0; --axis) {
    if (!axes[axis].keeps_the_axis()) together[axis] = axes[axis].neighbours();
    // With four neighbours along each axis, a pass for each takes fewer loads.
    if (axis > 0 && !is_cubic) continue;
    y = pooling::mix_neighbours(y, together, axis == 0 ? x.dtype() : widened(x.dtype()));
    together[axis].reset();
  }
  return y;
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
  const std::vector<AxisResampler> axes = axis_resamplers(elements, x.shape(), shape, options);
  return call.finish(options.antialias ? through_bands(elements, axes, false)
                                       : through_neighbours(elements, axes, options.mode == Interpolation::cubic));
}

Array interpolate_backward(const Array& gradient, const Shape& input_shape, const InterpolateOptions& options) {
  constexpr const char* op = "interpolate_backward";
  check_interpolation(op, input_shape, options);
  pooling::check_spatial(op, gradient.shape());
  const Shape sizes = pooling::for_each_axis(op, "size", pooling::spatial_sizes(gradient.shape()), input_shape, 1);
  pooling::check_gradient(op, gradient, pooling::with_sizes(input_shape, sizes));
  if (options.mode == Interpolation::area) return adaptive_avg_pool_backward(gradient, input_shape);
  const ops::OneCall call;
  return call.finish(through_bands(gradient, axis_resamplers(gradient, input_shape, gradient.shape(), options), true));
}

}  // namespace isobit::nn
