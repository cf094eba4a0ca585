#include "block/mma.h"
#include "block/tile.h"

// Both operands go from registers to shared memory, a page of k at a time.
namespace isobit::block {
namespace {

/// `side` is the tile's axis that is not k.
SharedLayout layout_for(const Tile& tile, int side, const MmaPlan& plan, int depth, bool uses_panels) {
  const Placement& placement = tile.placement;
  const DType dtype = tile.registers[0][0].dtype();
  const auto size = static_cast<int>(placement.shape[side]);
  if (!uses_panels) return {dtype, size, depth, side == 1 || plan.instruction != nullptr};
  // Lines run the way that a thread's registers do, so that its stores are wide. Those across k take whole panels.
  const Vector first = placement.registers.empty() ? 0 : placement.registers[0];
  const int span = plan.reads_panels() ? plan.n() : size;
  return panel_layout(dtype, size, (first & layout::axis_bits(placement.shape, side)) != 0 && span >= mma::Panel::side);
}

SharedTile stage(const Group& group, const Tile& tile, int side, const SharedLayout& layout, int page, int start) {
  const Shape& shape = tile.placement.shape;
  Vectors slots;
  for (int64_t position = 1; position < layout::element_count(shape); position *= 2) {
    const Shape at = layout::unravel(position, shape);
    slots.push_back(layout.place(at[side], at[1 - side] % layout.depth) + at[1 - side] / layout.depth * layout.size());
  }
  Staging(group, slots, tile.registers[0], layout.size(), start).write(tile, page);
  return {layout, group.shared_memory(), group.builder().constant({int32}, start / itemsize(layout.dtype))};
}

}  // namespace

Tile dot(Group& group, mma::Set instructions, const Tile& a, const Tile& b, Tile accumulators, const DotRange& range) {
  const int bytes = itemsize(range.order.dtype);
  const auto rows = static_cast<int>(std::max<int64_t>(a.placement.shape[0], 16));
  const auto columns = static_cast<int>(std::max<int64_t>(b.placement.shape[1], 16));
  auto depth = static_cast<int>(std::min(range.count, floor_pow2(plain_shared_bytes / ((rows + columns) * bytes))));
  const MmaPlan plan = plan_mma(instructions, range.order, accumulators.placement, depth);
  const bool uses_panels = plan.reads_panels() || (plan.instruction != nullptr && is_half(plan.instruction->dtype) &&
                                                   (rows + columns) * mma::Panel::side * bytes <= plain_shared_bytes);
  if (uses_panels) depth = static_cast<int>(std::min<int64_t>(range.count, mma::Panel::side));
  const std::array layouts{layout_for(a, 0, plan, depth, uses_panels), layout_for(b, 1, plan, depth, uses_panels)};
  const int line_bytes = layouts[0].depth * bytes;

  Fields values(accumulators.registers.size());
  std::ranges::transform(accumulators.registers, values.begin(), [](const Fields& each) { return each[0]; });
  for (auto page = static_cast<int>(range.first / depth); page < (range.first + range.count) / depth; ++page) {
    const int start = group.reserve((rows + columns) * line_bytes, plan.reads_panels());
    const SharedTile left = stage(group, a, 0, layouts[0], page, start);
    const SharedTile right = stage(group, b, 1, layouts[1], page, start + rows * line_bytes);
    if (plan.reads_panels()) group.builder().fence_stores();
    group.builder().barrier();
    const Mma chain(group, plan, values);
    chain.add(left, right, depth, std::min(depth, 16 / bytes));
    values = chain.result();
  }
  for (int number = 0; number < length(values); ++number)
    accumulators.registers[number] = {range.finish(values[number])};
  return accumulators;
}

}  // namespace isobit::block
