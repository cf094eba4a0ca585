#pragma once

#include <string_view>
#include <vector>

#include "isobit/pooling.h"
#include "ops/arguments.h"

// What the ops on arrays of the shape (batch, channels, spatial...) share. Each error names `op`.
namespace isobit::ops::pooling {

/// How windows lie along one spatial axis.
struct Window {
  /// If it is 0, the windows are adaptive, and follow from their number.
  int64_t size = 0;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;

  bool is_adaptive() const { return size == 0; }
  int64_t extent() const { return (size - 1) * dilation + 1; }
};

/// The windows over an array.
struct Windowing {
  std::vector<Window> windows;
  /// The batch, the channels, and the number of windows along each axis.
  Shape shape;
};

Windowing sliding_windows(std::string_view op, const Shape& input, const nn::Windows& given);
Windowing adaptive_windows(std::string_view op, const Shape& input, const Shape& counts);

/// Refuses a shape that has no spatial axis, more than three, or an empty one.
void check_spatial(std::string_view op, const Shape& shape);
/// Gives a number for each spatial axis, from one for each or one for all.
Shape for_each_axis(std::string_view op, std::string_view name, const Shape& given, const Shape& input, int64_t least);
void check_gradient(std::string_view op, const Array& gradient, const Shape& result);
/// A float dtype as it is, and the default float for bool and integers.
DType float_dtype(std::string_view op, DType dtype);

inline Shape spatial_sizes(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }
Shape with_sizes(const Shape& shape, const Shape& sizes);
/// The numbers below `count`, as int64.
Array indices_below(int64_t count, const Array& beside);

/// Whether the channels lie closer together in memory than the elements of the spatial axes do.
bool is_channels_last(const Array& x);
/// The axes of such an array, or of a row-major one, from the outermost in memory.
Axes memory_order(int rank, bool is_channels_last);
/// The permutation that undoes another.
Axes undone(const Axes& order);

/// Takes these indices along consecutive axes, from `first` on, in every combination. They must be in range.
Array take_each(const Array& x, int first, const std::vector<Array>& indices);

}  // namespace isobit::ops::pooling
