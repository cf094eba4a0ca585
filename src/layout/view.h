#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "base/integers.h"
#include "isobit/shape.h"

namespace isobit::layout {

/// The axis as a number in [0, rank). An error names `op`.
int checked_axis(std::string_view op, int64_t axis, int rank);
Axes axes_in_order(int rank);

int64_t element_count(const Shape& shape);
Strides row_major_strides(const Shape& shape);
/// The indices of a row-major position.
Shape unravel(int64_t position, const Shape& shape);

/// A map from indices to positions in a flat run of elements: offset + Σ index · stride.
struct View {
  Shape shape;
  Strides strides;
  int64_t offset = 0;

  static View row_major(const Shape& shape) { return {shape, row_major_strides(shape)}; }

  int rank() const { return length(shape); }
  int64_t size() const { return element_count(shape); }
  bool is_row_major() const;
  bool is_broadcast() const;
  /// Whether the elements fill the span they touch, going forward: transposes, broadcasts and whole rows do.
  bool is_dense() const;
  /// The greatest position reached.
  int64_t last_position() const;

  bool operator==(const View&) const = default;
};

/// Whether two lists of strides agree on every axis where a stride matters.
bool same_steps(const Shape& shape, const Strides& a, const Strides& b);

/// Returns `values[order[0]], values[order[1]], ...`
SmallVector<int64_t> permuted(const SmallVector<int64_t>& values, const Axes& order);

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);
/// `shape` must be one that the view broadcasts to.
View broadcast(const View& view, const Shape& shape);

/// Drops the axes of size 1 in [first, last), and joins neighbours there that every list of strides walks as one.
/// Returns how many axes are left in that range.
int merge_axes(Shape& shape, std::span<Strides* const> strides, int first, int last);

/// A request to cut an axis in two, the inner part having `inner` elements.
struct Split {
  int axis;
  int64_t inner;
};
struct NotAffine {};

/// Looks through two views at once. `outer` gives row-major positions in `inner.shape`, and the result gives the
/// positions that `inner` maps those to. If no view does that, one may after the returned split of `outer`.
std::variant<View, Split, NotAffine> compose(const View& outer, const View& inner);

}  // namespace isobit::layout
