#pragma once

#include <optional>

#include "ops/pooling/windows.h"

// The Ops that are walks; see walk.h. The callers have checked the arguments. `shape` is that of the result.
namespace isobit::ops::pooling {

/// Gives the maxima, and then their positions if those are wanted.
std::vector<Array> window_maxima(const Array& x, const Windowing& over, bool wants_positions);
Array window_maxima_backward(const Array& gradient, const Array& positions, const std::vector<Window>& windows,
                             const Shape& shape);

/// What the sum of a window is divided by.
struct Divisor {
  bool counts_padding = false;
  /// If it is not 0, it stands for the count.
  int64_t fixed = 0;
};
Array window_averages(const Array& x, const Windowing& over, Divisor divisor);
Array window_averages_backward(const Array& gradient, const std::vector<Window>& windows, const Shape& shape,
                               Divisor divisor);

/// Adds up overlapping windows, which are (batch, channels, window's indices..., indices within it...).
Array overlap_added(const Array& windows_first, const std::vector<Window>& windows, const Shape& shape);

/// A matrix in which each row is zero outside one run of columns. Neither end of the run goes down from row to row.
struct Band {
  /// For each row, the first and the last column of its run, as int64.
  Array first;
  Array last;
  /// (rows, most columns of a run). Without them, each weight is 1.
  std::optional<Array> weights;
  int64_t columns;
};
/// Multiplies `x` along an axis by the matrix, or by its transpose. The sums are rounded to `dtype`.
Array band_product(const Array& x, int axis, const Band& band, bool transposes, DType dtype);

}  // namespace isobit::ops::pooling
