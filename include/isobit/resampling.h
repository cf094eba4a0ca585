#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "isobit/array.h"

// A backward function gives the gradient of the input from that of the result. docs/pooling.md defines every result.
namespace isobit::nn {

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };
/// For each of the last axes, how many elements to add before it and after it. A negative number removes some.
using PadWidths = std::vector<std::pair<std::int64_t, std::int64_t>>;
Array pad(const Array& x, const PadWidths& widths, PadMode mode = PadMode::constant, Scalar value = 0);
Array pad_backward(const Array& gradient, const PadWidths& widths, PadMode mode = PadMode::constant);

// From here on, an array is (batch, channels, spatial...), with 1 to 3 spatial axes.

enum class Interpolation : std::uint8_t { nearest, nearest_exact, linear, cubic, area };

struct InterpolateOptions {
  Interpolation mode = Interpolation::nearest;
  /// These two are for `linear` and `cubic`.
  bool align_corners = false;
  bool antialias = false;
  /// For each spatial axis, the new elements for each old one. Where there is none, or 0, the sizes give it.
  std::vector<double> scales{};
};
/// Resamples the spatial axes to `size`, which has one number for each or one for all.
Array interpolate(const Array& x, const Shape& size, const InterpolateOptions& options = {});
Array interpolate_backward(const Array& gradient, const Shape& input_shape, const InterpolateOptions& options = {});

enum class GridPadding : std::uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  /// It is `nearest`, `linear` or `cubic`.
  Interpolation mode = Interpolation::linear;
  GridPadding padding = GridPadding::zeros;
  bool align_corners = false;
};
/// Samples `x` at the points of a grid (batch, new sizes..., coordinates). Coordinates run from -1 to 1 over `x`, and
/// the first is along its last axis.
Array grid_sample(const Array& x, const Array& grid, const GridSampleOptions& options = {});

struct GridSampleGradients {
  Array x;
  Array grid;
};
GridSampleGradients grid_sample_backward(const Array& gradient, const Array& x, const Array& grid,
                                         const GridSampleOptions& options = {});

/// The grid of these sizes that the matrices `theta`, (batch, n, n + 1), map the regular one to.
Array affine_grid(const Array& theta, const Shape& size, bool align_corners = false);
Array affine_grid_backward(const Array& gradient, bool align_corners = false);

}  // namespace isobit::nn
