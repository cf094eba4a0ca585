#include "fusion/matmul/matmul.h"

// Finds the tile that a group has, and where its operands and results lie.
namespace isobit::fusion {

MatmulTile::MatmulTile(Body& body, const TileGrid& of_grid, Value number)
    : builder(body.builder()),
      grid(of_grid),
      dtype(matmul_of(body.terms()).dtype),
      order(order_of(body.terms())),
      body_(body) {
  const int row_axis = body.schedule().kept_rank - 2;
  const bool has_row_groups = grid.grouped == Grouping::Axis::rows;
  const Value segment_size = body.index(grid.segment_size);
  const Value tile_rows = body.index(grid.tile_rows);
  const Value tile_columns = body.index(grid.tile_columns);
  const Value height = tile_rows * grid.cluster[0];
  const Value width = tile_columns * grid.cluster[1];
  Value row_end = body.size(row_axis);
  Value depth_end = body.size(row_axis + 2);
  const Value down =
      has_row_groups ? divide(row_end, height).first + body.index(grid.group_count) + 1 : divide_up(row_end, height);
  const Value across = divide_up(body.size(row_axis + 1), width);

  const auto [matrix, tile] = divide(number, down * across);
  const auto [batch, segment] = divide(matrix, divide_up(depth_end, segment_size));
  const auto [band, in_band] = divide(tile, across * min(down, grid.band));
  const auto [column, row_in_band] = divide(in_band, min(down - band * grid.band, grid.band));
  const Value row = band * grid.band + row_in_band;
  if (row_axis > 0) at_ = body.unravel({}, batch, row_axis);
  at_.insert(at_.end(), {row * height, column * width, segment * segment_size});
  segment_ = segment;

  Value group;
  if (has_row_groups) {
    const Stretch own = find_rows(row, height, row_end);
    at_[row_axis] = own.start;
    row_end = own.end;
    // The rows after the last group are sums of nothing.
    const Value last_group = body.index(grid.group_count) - 1;
    depth_end = select((own.start < own.end) & (own.group <= last_group), depth_end, 0);
    group = min(own.group, last_group);
  } else if (grid.grouped == Grouping::Axis::depth) {
    const Stretch own = stretch(batch, depth_end);
    at_.back() = own.start + min(at_.back(), own.end - own.start);
    depth_end = own.end;
  }
  if (const int size = grid.cluster[0] * grid.cluster[1]; size > 1) {
    const auto [below, beside] = divide(divide(body.group(), size).second, grid.cluster[1]);
    at_[row_axis] = at_[row_axis] + below * tile_rows;
    at_[row_axis + 1] = at_[row_axis + 1] + beside * tile_columns;
  }

  rows = min(row_end - at_[row_axis], tile_rows);
  columns = min(body.size(row_axis + 1) - at_[row_axis + 1], tile_columns);
  const Value thread = builder.thread_id(number.dtype());
  std::tie(slice, member) =
      grid.slices > 1 ? divide(thread, body.schedule().group_size / grid.slices) : std::pair(index(0), thread);
  const Value piece = divide(segment_size, grid.slices).first;
  longest = max(min(depth_end - at_.back(), piece), 0);
  at_.back() = at_.back() + slice * piece;
  depth = grid.slices > 1 ? min(depth_end - at_.back(), piece) : longest;
  left = operand(0, grid.is_pairwise, {});
  right = operand(1, true, group);
  if (grid.windows.exists)
    left.windows.emplace(body, grid.windows, left.memory, left.origin, at_[row_axis], at_.back());
  // Rows of the next group would be loaded in vain.
  if (has_row_groups) left.extent = max(row_end - at_[row_axis], 1);
}

/// A group after the last has all that is left. Offsets that are out of order or out of range are clamped.
MatmulTile::Stretch MatmulTile::stretch(Value group, Value size) const {
  const Value count = body_.index(grid.group_count);
  const auto offset = [&](Value number, Value exists) {
    return convert(min(max(builder.load({grid.offsets, number, {}, exists}), 0), convert(size, int64)), size.dtype());
  };
  const Value start = offset(group - 1, group > 0);
  return {group, start, select(group < count, max(offset(group, group < count), start), size)};
}

/// The tiles of group g take the slots from start / height + g on. That leaves each group room enough, and needs no
/// sum over the groups before it. The result starts at the slot's own rows, and may be empty.
MatmulTile::Stretch MatmulTile::find_rows(Value slot, Value height, Value size) const {
  const auto first_slot = [&](const Stretch& own) { return divide(own.start, height).first + own.group; };
  const Value next = block::partition_point(index(1), body_.index(grid.group_count) + 1,
                                            [&](Value group) { return first_slot(stretch(group, size)) <= slot; });
  const Stretch own = stretch(next - 1, size);
  return {own.group, min(own.start + (slot - first_slot(own)) * height, own.end), own.end};
}

MatmulOperand MatmulTile::operand(int number, bool has_columns, Value group) const {
  const Term& term = operand_of(body_.terms(), number);
  const Body::PortValues& port = body_.port(term);
  const LaneAccess access = body_.schedule().access[term.slot];
  const int side = body_.schedule().kept_rank - (has_columns ? 1 : 2);
  std::vector<Value> at = at_;
  if (group.exists()) at[0] = group;
  Value origin = port.offset;
  for (int axis = 0; axis < length(at); ++axis) origin = origin + at[axis] * port.strides[axis];
  return {.memory = port.memory,
          .access = access,
          .origin = origin,
          .side_stride = access.step == LaneStep::across ? index(1) : port.strides[side],
          .depth_stride = access.step == LaneStep::unit ? index(1) : port.strides.back(),
          .extent = body_.size(side) - at[side],
          .start = at[side],
          .batch = {at.begin(), at.end() - 3},
          .first_k = at.back()};
}

block::Loader MatmulTile::loader(const MatmulOperand& operand, int lanes, const block::SharedLayout& layout,
                                 bool may_copy) const {
  const auto locate = [this, &operand, lanes](Value i, Value k, Value first) -> ir::Address {
    const bool is_whole = operand.access.aligned || lanes == 1;
    if (operand.windows) {
      // Lanes that may belong to several taps each find their own element.
      Value& moving = operand.is_across() ? i : k;
      if (!is_whole) moving = moving + builder.lane_numbers({moving.dtype(), lanes});
      const WindowReader::Part row = operand.windows->row(operand.clamped(i, operand.is_across() && is_whole ? lanes : 1));
      ir::Address from = operand.windows->address(row, operand.windows->along(first + k), k < depth - first);
      from.hints.aligned = is_whole;
      return from;
    }
    if (is_whole || !operand.is_across()) i = operand.clamped(i, operand.is_across() ? lanes : 1);
    const Value from = operand.index(i, k) + first * operand.depth_stride;
    const Value remaining = depth - first;
    if (is_whole) return {.memory = operand.memory, .index = from, .guard = k < remaining, .hints = {.aligned = true}};
    return {operand.memory, from, operand.access.step == LaneStep::strided ? operand.depth_stride : Value(),
            operand.is_across() ? select(k < remaining, operand.extent - i, 0) : remaining - k};
  };
  const bool is_as_stored =
      layout.is_across == operand.is_across() && layout.dtype == builder.kernel().memories[operand.memory].dtype;
  return {.layout = layout,
          .lanes = lanes,
          .is_across = operand.is_across(),
          .locate = locate,
          .is_async = may_copy && is_as_stored && operand.access.aligned && lanes * itemsize(layout.dtype) == 16};
}

Site MatmulTile::site(Value row, Value column) const {
  std::vector<Value> at(at_.begin(), at_.end() - 1);
  at[at.size() - 2] = at[at.size() - 2] + row;
  at.back() = at.back() + column;
  return {std::move(at), body_.guard(row < rows, columns - column)};
}

void MatmulTile::epilogue(Value accumulators, Value row, Value column) const {
  body_.finish({accumulators}, site(row, column), segment_);
}

}  // namespace isobit::fusion
