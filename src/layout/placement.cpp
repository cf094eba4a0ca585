#include "layout/placement.h"

#include "base/check.h"

namespace isobit::layout {
namespace {

void check_window(const Shape& whole, const Shape& offsets, const Shape& shape) {
  require(offsets.size() == whole.size() && shape.size() == whole.size(),
          "extract_slice: a slice keeps the rank, so a tile of {} needs {} offsets and sizes, not {} and {}", whole,
          whole.size(), offsets, shape);
  for (int axis = 0; axis < length(whole); ++axis) {
    require(offsets[axis] >= 0, "extract_slice: offsets may not be negative, and {} has one that is", offsets);
    require(shape[axis] > 0, "extract_slice: a slice may not be empty, and {} is", shape);
    require(offsets[axis] <= whole[axis] - shape[axis],
            "extract_slice: a slice must lie inside the tile, and {} at {} leaves {}", shape, offsets, whole);
  }
  check_powers_of_two("extract_slice", "the shape", shape);
}

/// A basis of the combinations of `vectors` that have none of the `outside` bits.
Vectors avoiding(const Vectors& vectors, Vector outside) {
  Vectors found;
  Span outer_parts;
  for (const Vector vector : vectors) {
    if (const auto picks = outer_parts.solve(vector & outside)) found.push_back(vector ^ combination(vectors, *picks));
    outer_parts.add(vector & outside);
  }
  return independent(found);
}

}  // namespace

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

Placement within(const Placement& placement, const Shape& shape) {
  return placement.seen_as(shape, axes_in_order(length(shape)));
}

Placement slice_placement(const Placement& source, const Shape& offsets, const Shape& shape,
                          const std::optional<Placement>& named) {
  check_window(source.shape, offsets, shape);
  Shape last = shape;
  for (int64_t& index : last) --index;
  const Vector outside = ~pack(source.shape, last);
  for (const Vector vector : source.threads) {
    require((vector & outside) == 0,
            "extract_slice: a slice keeps the lane and warp vectors, and {} lies outside {}; take a larger slice, or "
            "give the tile a layout with those elements in registers",
            unravel(vector, source.shape), shape);
  }
  const Placement own = within({source.shape, avoiding(source.registers, outside), source.threads}, shape);
  const Placement slice = named.value_or(own);
  require(slice.threads == own.threads,
          "extract_slice: a slice keeps the lane and warp vectors, and the result's layout has others; leave it out, "
          "and use convert_layout afterwards");
  require(slice.holds_everything(),
          "extract_slice: the registers inside {} do not hold all of it; take a larger slice, or convert_layout first",
          shape);
  slice_sources(source, offsets, slice);
  return slice;
}

std::vector<std::vector<int>> slice_sources(const Placement& source, const Shape& offsets, const Placement& slice) {
  const Placement wide = within(slice, source.shape);
  const Vector offset = pack(source.shape, offsets);
  const Span own(source.registers);
  std::vector<std::vector<int>> sources(slice.register_count());
  for (int thread = 0; thread < source.thread_count(); ++thread) {
    const Vector base = combination(source.threads, thread);
    for (int number = 0; number < length(sources); ++number) {
      // The slice lies inside the tile, so no axis carries into the next.
      const Vector wanted = (base ^ combination(wide.registers, number)) + offset;
      const auto found = own.solve(wanted ^ base);
      if (!found) {
        fail(
            "extract_slice: a slice moves no data, and at offsets {} thread {} would need element {}, which another "
            "holds; use offsets that are multiples of the layout's own tile, or convert_layout first",
            offsets, thread, unravel(wanted, source.shape));
      }
      if (std::ranges::count(sources[number], *found) == 0) sources[number].push_back(static_cast<int>(*found));
    }
  }
  return sources;
}

Placement concat_placement(const Placement& part, int axis, int count) {
  Shape shape = part.shape;
  shape[axis] *= count;
  Placement whole = within(part, shape);
  for (int64_t step = part.shape[axis]; step < shape[axis]; step *= 2) {
    whole.registers.push_back(static_cast<Vector>(step) << first_bit(shape, axis));
  }
  return whole;
}

}  // namespace isobit::layout
