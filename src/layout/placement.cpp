#include "layout/placement.h"

#include "base/check.h"

namespace isobit::layout {

void check_powers_of_two(std::string_view op, std::string_view what, const Shape& sizes) {
  int bits = 0;
  for (const int64_t size : sizes) {
    require(size > 0 && size == floor_pow2(size), "{}: every size in {} must be a power of two, and {} has {}", op,
            what, sizes, size);
    bits += floor_log2(size);
  }
  require(bits <= 30 && length(sizes) <= max_rank, "{}: {} {} is past the limit of 2^30 elements or {} axes", op, what,
          sizes, max_rank);
}

Vector pack(const Shape& shape, const Shape& coordinate) {
  int64_t position = 0;
  for (int axis = 0; axis < length(shape); ++axis) position = position * shape[axis] + coordinate[axis];
  return static_cast<Vector>(position);
}

int first_bit(const Shape& shape, int axis) { return floor_log2(std::max<int64_t>(row_major_strides(shape)[axis], 1)); }

Vector axis_bits(const Shape& shape, int axis) {
  return static_cast<Vector>(shape[axis] - 1) << first_bit(shape, axis);
}

bool Placement::holds_everything() const {
  return Span(joined(registers, threads)).rank() == floor_log2(element_count(shape));
}

bool Placement::is_plain() const {
  Vector seen = 0;
  for (const Vector vector : joined(registers, threads)) {
    if (std::popcount(vector) > 1 || (seen & vector) != 0) return false;
    seen |= vector;
  }
  return true;
}

Placement Placement::seen_as(const Shape& other, const Axes& axes) const {
  Placement result{other, registers, threads};
  for (Vectors* vectors : {&result.registers, &result.threads}) {
    for (Vector& vector : *vectors) {
      const Shape own = unravel(vector, shape);
      Shape coordinate(other.size(), 0);
      for (int axis = 0; axis < length(other); ++axis) coordinate[axis] = axes[axis] < 0 ? 0 : own[axes[axis]];
      vector = pack(other, coordinate);
    }
  }
  return result;
}

Placement Placement::reduced(int axis) const {
  Shape kept = shape;
  Axes axes = axes_in_order(length(shape));
  kept[axis] = 1;
  axes[axis] = -1;
  return seen_as(kept, axes).without_repeats();
}

Placement to_placement(const tile::Layout& layout) {
  require(layout.inputs().size() == 3, "a tile's layout has three inputs (register, lane and warp), and this has {}",
          layout.inputs().size());
  Placement placement{layout.shape()};
  for (int input = 0; input < 3; ++input) {
    for (const Shape& vector : layout.inputs()[input]) {
      (input == 0 ? placement.registers : placement.threads).push_back(pack(layout.shape(), vector));
    }
  }
  return placement;
}

tile::Layout to_layout(const Placement& placement, int warp_size) {
  std::vector<tile::Layout::Vectors> inputs(3);
  for (const Vector vector : placement.registers) inputs[0].push_back(unravel(vector, placement.shape));
  for (const Vector vector : placement.threads) {
    inputs[length(inputs[1]) < floor_log2(warp_size) ? 1 : 2].push_back(unravel(vector, placement.shape));
  }
  return {placement.shape, std::move(inputs)};
}

Vector Dealer::next(int axis) {
  if (left(axis) == 1) return 0;
  dealt_[axis] *= 2;
  return static_cast<Vector>(dealt_[axis] / 2) << first_bit(placement_.shape, axis);
}

Dealer& Dealer::registers(int axis, int64_t count) {
  for (; count > 1 && left(axis) > 1; count /= 2) placement_.registers.push_back(next(axis));
  return *this;
}

Dealer& Dealer::threads(int axis, int64_t count) {
  for (; count > 1; count /= 2) placement_.threads.push_back(next(axis));
  return *this;
}

Dealer& Dealer::row(int axis, const tile::TileMap& map) {
  registers(axis, map.vec).threads(axis, map.lanes);
  const bool loads_come_first = map.strides[2] < map.strides[1];
  return loads_come_first ? registers(axis, map.loads).threads(axis, map.warps)
                          : threads(axis, map.warps).registers(axis, map.loads);
}

Placement Dealer::finish() {
  for (int axis = length(dealt_) - 1; axis >= 0; --axis) registers(axis, left(axis));
  return placement_;
}

Placement usual_placement(const Shape& shape, int item_bytes, int threads, int warp_size) {
  const int last = length(shape) - 1;
  Dealer dealer(shape);
  dealer.registers(last, std::min<int64_t>(16 / item_bytes, element_count(shape) / threads));
  int64_t idle = threads;
  const auto spread = [&](int axis, int64_t most) {
    const int64_t count = std::min({most, idle, dealer.left(axis)});
    dealer.threads(axis, count);
    idle /= count;
  };
  spread(last, warp_size);
  for (int axis = last - 1; axis >= 0; --axis) spread(axis, idle);
  // Each warp takes one run of a long row, so that a sum leaves the warps for last.
  return dealer.registers(last, dealer.left(last) / idle).threads(last, idle).finish();
}

}  // namespace isobit::layout
