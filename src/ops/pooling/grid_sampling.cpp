#include "bridge/arrays.h"
#include "isobit/resampling.h"
#include "ops/indexing/selection.h"
#include "ops/pooling/filters.h"
#include "ops/pooling/windows.h"
#include "ops/reduce/reducing.h"

namespace isobit::nn {
namespace {

namespace pooling = ops::pooling;

/// One neighbour of every point along an axis.
struct GridTap {
  /// It is in range, even where the neighbour is not.
  Array index;
  Array is_inside;
  Array weight;
  /// The derivative of the weight by the place.
  Array slope;
};

/// A place along an axis, in elements, with its derivative by the coordinate.
struct GridPlace {
  Array at;
  Array slope;
};

GridPlace padded_place(GridPlace place, int64_t size, const GridSampleOptions& options) {
  if (options.padding == GridPadding::zeros) return place;
  const auto last = static_cast<double>(size - 1);
  if (options.padding == GridPadding::reflection && size > 1) {
    const double low = options.align_corners ? 0 : -0.5;
    const double span = options.align_corners ? last : last + 1;
    const Array from_low = place.at - low;
    const Array within = abs(from_low) % (2 * span);
    const Array is_mirrored = within >= span;
    place = {where(is_mirrored, 2 * span - within, within) + low,
             where(is_mirrored != (from_low < 0), -place.slope, place.slope)};
  }
  // A NaN goes to the first element.
  return {where(place.at > 0, minimum(place.at, last), 0), where((place.at > 0) & (place.at < last), place.slope, 0)};
}

GridTap grid_tap(const Array& whole, int64_t size, const Array& weight, const Array& slope) {
  const Array index = astype(whole, int64);
  return {clip(index, 0, size - 1), (whole >= 0) & (index < size), weight, slope};
}

struct GridAxis {
  GridAxis(const Array& coordinates, int64_t size, const GridSampleOptions& options)
      : scale(full_like(coordinates, static_cast<double>(options.align_corners ? size - 1 : size) / 2)) {
    const Array unpadded = options.align_corners ? (coordinates + 1) * scale : (coordinates + 1) * scale - 0.5;
    if (options.mode == Interpolation::cubic) {
      const Array below = floor(unpadded);
      const std::array weights = pooling::cubic_weights(unpadded - below);
      const std::array slopes = pooling::cubic_slopes(unpadded - below);
      for (int i = 0; i < 4; ++i)
        taps.push_back(grid_tap(padded_place({below + (i - 1), scale}, size, options).at, size, weights[i], slopes[i]));
      return;
    }
    const auto [at, slope] = padded_place({unpadded, scale}, size, options);
    const Array one = ones_like(at);
    const Array below = floor(at);
    scale = slope;
    if (options.mode == Interpolation::nearest) {
      taps = {grid_tap(round(at), size, one, zeros_like(at))};
    } else {
      taps = {grid_tap(below, size, 1 - (at - below), -one), grid_tap(below + 1, size, at - below, one)};
    }
  }

  /// The derivative of the place by the coordinate.
  Array scale;
  std::vector<GridTap> taps;
};

/// One call. Its arrays are (batch, points, channels), or broadcast to that.
class GridSampler {
 public:
  GridSampler(std::string_view op, const Array& x, const Array& grid, const GridSampleOptions& options)
      : sizes(checked_sizes(op, x, grid, options)),
        dtype(pooling::float_dtype(op, math::common_dtype(op, std::array{x.dtype(), grid.dtype()}, {}))),
        result_shape(pooling::with_sizes(x.shape(), {grid.shape().begin() + 1, grid.shape().end() - 1})),
        is_channels_last_(pooling::is_channels_last(x)),
        planes_(reshape(x, {x.dim(0), x.dim(1), layout::element_count(sizes)})) {
    ops::check_shape(op, result_shape);
    const int64_t count = layout::element_count(pooling::spatial_sizes(result_shape));
    const Array points = reshape(ops::accumulated(grid, dtype), {x.dim(0), count, length(sizes)});
    for (int axis = 0; axis < length(sizes); ++axis) {
      const int coordinate = length(sizes) - 1 - axis;
      axes.emplace_back(points[{ellipsis, Slice{coordinate, coordinate + 1}}], sizes[axis], options);
    }
  }

  const Shape sizes;
  const DType dtype;
  const Shape result_shape;
  std::vector<GridAxis> axes;

  /// Visits each neighbour of the points, in row-major order, with its tap along each axis.
  void for_each_neighbour(const std::function<void(const GridTap&, const std::vector<GridTap>&)>& visit) const {
    const Shape counts(axes.size(), length(axes[0].taps));
    for (int64_t number = 0; number < layout::element_count(counts); ++number) {
      std::vector<GridTap> own;
      for (const int64_t tap : layout::unravel(number, counts)) own.push_back(axes[own.size()].taps[tap]);
      GridTap all = own[0];
      for (int axis = 1; axis < length(own); ++axis) {
        all.index = all.index * sizes[axis] + own[axis].index;
        all.is_inside = all.is_inside & own[axis].is_inside;
        all.weight = all.weight * own[axis].weight;
      }
      visit(all, own);
    }
  }

  /// The neighbour's elements times a factor, or 0 where it is outside. The axes are in the order of memory.
  Array weighted(const GridTap& tap, const Array& factor) const {
    const Array planes = is_channels_last_ ? matrix_transpose(planes_) : planes_;
    const Array elements = bridge::take_in_range(planes, swapped(tap.index), is_channels_last_ ? 1 : 2);
    return where(swapped(tap.is_inside), ops::accumulated(elements, dtype) * swapped(factor), 0);
  }

  /// Takes an array into the order of memory, or back.
  Array swapped(const Array& x) const { return is_channels_last_ ? x : matrix_transpose(x); }

 private:
  static Shape checked_sizes(std::string_view op, const Array& x, const Array& grid, const GridSampleOptions& options) {
    pooling::check_spatial(op, x.shape());
    require(grid.ndim() == x.ndim() && grid.dim(0) == x.dim(0) && grid.dim(-1) == x.ndim() - 2,
            "{}: a grid of the shape {} does not fit the shape {}; give it the same batch, then {} sizes, and then as "
            "many coordinates",
            op, grid.shape(), x.shape(), x.ndim() - 2);
    require(options.mode != Interpolation::area && options.mode != Interpolation::nearest_exact,
            "{}: the modes are nearest, linear and cubic; choose one of those", op);
    ops::check_same_device(op, x.device(), grid.device());
    return pooling::spatial_sizes(x.shape());
  }

  bool is_channels_last_;
  Array planes_;
};

/// The coordinates of a regular grid along one axis, from both ends inward.
Array regular_coordinates(int64_t count, bool align_corners, const Array& like) {
  if (count <= 1) return zeros({count}, {like.dtype(), like.device()});
  const auto last = static_cast<double>(count - 1);
  const double end = align_corners ? 1 : last / static_cast<double>(count);
  const Array numbers = pooling::indices_below(count, like);
  const double step = 2 * end / last;
  return where(2 * numbers < count, step * astype(numbers, like.dtype()) - end,
               end - step * astype(count - 1 - numbers, like.dtype()));
}

/// For each point of a regular grid, its coordinates and then a 1.
Array regular_grid(const Shape& size, bool align_corners, const Array& like) {
  const int axes = length(size);
  const Array column = pooling::indices_below(axes + 1, like);
  Array grid = ones({}, {like.dtype(), like.device()});
  for (int axis = 0; axis < axes; ++axis) {
    Shape spread(axes + 1, 1);
    spread[axis] = size[axis];
    grid =
        where(column == axes - 1 - axis, reshape(regular_coordinates(size[axis], align_corners, like), spread), grid);
  }
  return reshape(grid, {layout::element_count(size), axes + 1});
}

}  // namespace

Array grid_sample(const Array& x, const Array& grid, const GridSampleOptions& options) {
  const ops::OneCall call;
  const GridSampler sampler("grid_sample", x, grid, options);
  std::optional<Array> total;
  sampler.for_each_neighbour([&](const GridTap& tap, const std::vector<GridTap>& /*along*/) {
    const Array term = sampler.weighted(tap, tap.weight);
    total = total ? *total + term : term;
  });
  return call.finish(reshape(matrix_transpose(sampler.swapped(astype(*total, sampler.dtype))), sampler.result_shape));
}

GridSampleGradients grid_sample_backward(const Array& gradient, const Array& x, const Array& grid,
                                         const GridSampleOptions& options) {
  constexpr const char* op = "grid_sample_backward";
  const ops::OneCall call;
  const GridSampler sampler(op, x, grid, options);
  pooling::check_gradient(op, gradient, sampler.result_shape);
  ops::check_same_device(op, x.device(), gradient.device());
  const int64_t plane = layout::element_count(pooling::spatial_sizes(x.shape()));
  const int64_t points = layout::element_count(pooling::spatial_sizes(gradient.shape()));
  const Array wide = matrix_transpose(reshape(ops::accumulated(gradient, sampler.dtype), {x.dim(0), x.dim(1), points}));
  const Array first_rows = reshape(pooling::indices_below(x.dim(0), x) * plane, {x.dim(0), 1, 1});

  Array of_x = zeros({x.dim(0) * plane, x.dim(1)}, {wide.dtype(), x.device()});
  std::vector<Array> slopes(sampler.axes.size(), zeros({}, {wide.dtype(), x.device()}));
  sampler.for_each_neighbour([&](const GridTap& tap, const std::vector<GridTap>& along) {
    of_x = ops::scatter(of_x,
                        {.target = layout::View::row_major(of_x.shape()),
                         .keys = ops::flat(first_rows + tap.index),
                         .updates = reshape(where(tap.is_inside, wide * tap.weight, 0), {x.dim(0) * points, x.dim(1)}),
                         .op = &math::find_op("add")});
    for (int axis = 0; axis < length(along); ++axis) {
      Array factor = along[axis].slope;
      for (int other = 0; other < length(along); ++other)
        factor = other == axis ? factor : factor * along[other].weight;
      slopes[axis] = slopes[axis] + sampler.weighted(tap, factor);
    }
  });
  std::vector<Array> of_grid;
  for (int axis = length(slopes) - 1; axis >= 0; --axis) {
    const Array over_channels = sum(sampler.swapped(slopes[axis]) * wide, -1, {.keepdims = true});
    of_grid.push_back(options.mode == Interpolation::nearest ? zeros_like(over_channels)
                                                             : over_channels * sampler.axes[axis].scale);
  }
  of_x = matrix_transpose(reshape(astype(of_x, sampler.dtype), {x.dim(0), plane, x.dim(1)}));
  if (!pooling::is_channels_last(x)) of_x = Array(graph::packed(of_x.impl()));
  return {call.finish(reshape(of_x, x.shape())),
          call.finish(reshape(astype(concat(of_grid, -1), sampler.dtype), grid.shape()))};
}

Array affine_grid(const Array& theta, const Shape& size, bool align_corners) {
  constexpr const char* op = "affine_grid";
  const int axes = length(size);
  require(axes >= 1 && axes <= 3 && theta.ndim() == 3 && theta.dim(1) == axes && theta.dim(2) == axes + 1,
          "{}: matrices of the shape {} do not fit the size {}; give (batch, n, n + 1) for n sizes, from 1 to 3", op,
          theta.shape(), size);
  Shape shape{theta.dim(0)};
  shape.insert(shape.end(), size.begin(), size.end());
  shape.push_back(axes);
  ops::check_shape(op, shape);
  const ops::OneCall call;
  const DType dtype = pooling::float_dtype(op, theta.dtype());
  const Array wide = ops::accumulated(theta, dtype);
  const Array terms = expand_dims(regular_grid(size, align_corners, wide), {1}) * expand_dims(wide, {1});
  return call.finish(reshape(astype(sum(terms, -1), dtype), shape));
}

Array affine_grid_backward(const Array& gradient, bool align_corners) {
  constexpr const char* op = "affine_grid_backward";
  const int axes = gradient.ndim() - 2;
  require(axes >= 1 && axes <= 3 && gradient.dim(-1) == axes,
          "{}: the gradient has the shape {}; give it that of a grid, (batch, n sizes, n), for n from 1 to 3", op,
          gradient.shape());
  pooling::check_gradient(op, gradient, gradient.shape());
  const ops::OneCall call;
  const Shape size(gradient.shape().begin() + 1, gradient.shape().end() - 1);
  const Array wide =
      reshape(ops::accumulated(gradient, gradient.dtype()), {gradient.dim(0), layout::element_count(size), axes, 1});
  const Array terms = wide * expand_dims(regular_grid(size, align_corners, wide), {1});
  return call.finish(astype(sum(terms, 1), gradient.dtype()));
}

}  // namespace isobit::nn
