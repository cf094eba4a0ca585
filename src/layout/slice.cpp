#include "layout/slice.h"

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
