#include "layout/view.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "base/check.h"

namespace isobit::layout {
namespace {

int64_t dot(const Shape& a, const Strides& b) { return std::inner_product(a.begin(), a.end(), b.begin(), int64_t{0}); }

/// Finds an axis of `outer` that crosses from one axis of `shape` into the next at regular intervals.
std::variant<View, Split, NotAffine> find_split(const View& outer, const Shape& shape) {
  for (const int64_t boundary : row_major_strides(shape)) {
    for (int axis = 0; axis < outer.rank(); ++axis) {
      const int64_t step = std::abs(outer.strides[axis]);
      if (step == 0 || boundary % step != 0) continue;
      const int64_t inner = boundary / step;
      if (inner > 1 && inner < outer.shape[axis] && outer.shape[axis] % inner == 0) return Split{axis, inner};
    }
  }
  return NotAffine{};
}

}  // namespace

int checked_axis(std::string_view op, int64_t axis, int rank) {
  require<AxisError>(axis >= -rank && axis < rank, "{}: axis {} is out of range for an array of {} dimensions", op,
                     axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes axes_in_order(int rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Shape unravel(int64_t position, const Shape& shape) {
  Shape indices(shape.size());
  for (int axis = length(shape) - 1; axis >= 0; --axis) {
    indices[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return indices;
}

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (int axis = length(shape) - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

bool View::is_row_major() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] > 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

bool View::is_broadcast() const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return true;
  }
  return false;
}

bool View::is_dense() const {
  // No view op makes two moving axes overlap, so the span is full exactly when the counts agree.
  int64_t distinct = 1;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] < 0) return false;
    if (strides[axis] != 0) distinct *= shape[axis];
  }
  return distinct == last_position() - offset + 1;
}

int64_t View::last_position() const {
  int64_t position = offset;
  for (int axis = 0; axis < rank(); ++axis) position += std::max<int64_t>(strides[axis] * (shape[axis] - 1), 0);
  return position;
}

bool same_steps(const Shape& shape, const Strides& a, const Strides& b) {
  for (int axis = 0; axis < length(shape); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

SmallVector<int64_t> permuted(const SmallVector<int64_t>& values, const Axes& order) {
  SmallVector<int64_t> result(order.size());
  std::ranges::transform(order, result.begin(), [&](int64_t axis) { return values[axis]; });
  return result;
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape result = a;
  for (int axis = 0; axis < length(b); ++axis) {
    int64_t& size = result[a.size() - b.size() + axis];
    if (size == 1) size = b[axis];
    if (b[axis] != size && b[axis] != 1) return std::nullopt;
  }
  return result;
}

View broadcast(const View& view, const Shape& shape) {
  View result{shape, Strides(shape.size(), 0), view.offset};
  const int added = result.rank() - view.rank();
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == shape[added + axis]) result.strides[added + axis] = view.strides[axis];
  }
  return result;
}

int merge_axes(Shape& shape, std::span<Strides* const> strides, int first, int last) {
  int end = first;
  for (int axis = first; axis < last; ++axis) {
    const int64_t size = shape[axis];
    if (size == 1) continue;
    const auto continues = [&](const Strides* steps) { return (*steps)[end - 1] == (*steps)[axis] * size; };
    if (end > first && std::ranges::all_of(strides, continues)) {
      shape[end - 1] *= size;
    } else {
      shape[end++] = size;
    }
    for (Strides* steps : strides) (*steps)[end - 1] = (*steps)[axis];
  }
  shape.erase(shape.begin() + end, shape.begin() + last);
  for (Strides* steps : strides) steps->erase(steps->begin() + end, steps->begin() + last);
  return end - first;
}

std::variant<View, Split, NotAffine> compose(const View& outer, const View& inner) {
  View result = outer;
  if (inner.is_row_major()) {
    result.offset += inner.offset;
    return result;
  }
  Shape shape = inner.shape;
  Strides strides = inner.strides;
  merge_axes(shape, std::array{&strides}, 0, inner.rank());

  // Guess each axis's move in `inner`'s indices from its first step. The guess holds if no index leaves its range.
  const Shape origin = unravel(outer.offset, shape);
  Shape lowest = origin;
  Shape highest = origin;
  result.offset = inner.offset + dot(origin, strides);
  for (int axis = 0; axis < outer.rank(); ++axis) {
    const int64_t steps = outer.shape[axis] - 1;
    Shape move = unravel(outer.offset + (steps > 0 ? outer.strides[axis] : 0), shape);
    for (int d = 0; d < length(shape); ++d) {
      move[d] -= origin[d];
      if (steps > 0 && std::abs(move[d]) > shape[d] / steps) return find_split(outer, shape);
      (move[d] < 0 ? lowest : highest)[d] += move[d] * steps;
      if (lowest[d] < 0 || highest[d] >= shape[d]) return find_split(outer, shape);
    }
    result.strides[axis] = dot(move, strides);
  }
  return result;
}

}  // namespace isobit::layout
