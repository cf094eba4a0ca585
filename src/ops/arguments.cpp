#include "ops/arguments.h"

#include <algorithm>

namespace isobit::ops {

std::uint32_t checked_axes(std::string_view op, const Axes& axes, int rank) {
  std::uint32_t seen = 0;
  for (const int64_t axis : axes) {
    const std::uint32_t bit = 1U << checked_axis(op, axis, rank);
    require<AxisError>((seen & bit) == 0, "{}: axis {} is repeated in {}; list each axis once", op, axis, axes);
    seen |= bit;
  }
  return seen;
}

void check_shape(std::string_view op, const Shape& shape) {
  require(length(shape) <= max_rank, "{}: {} dimensions are past the limit of {}", op, shape.size(), max_rank);
  int64_t room = max_elements;
  for (const int64_t size : shape) {
    require(size >= 0, "{}: the shape {} has a negative size", op, shape);
    require(size <= room, "{}: the shape {} is past the limit of 2^56 elements", op, shape);
    room /= std::max<int64_t>(size, 1);
  }
}

Shape broadcast_together(std::string_view op, const Shape& a, const Shape& b) {
  std::optional<Shape> shape = layout::broadcast_shapes(a, b);
  if (!shape) fail("{}: the shapes {} and {} do not broadcast; from the right, sizes must be equal or 1", op, a, b);
  check_shape(op, *shape);
  return *std::move(shape);
}

}  // namespace isobit::ops
