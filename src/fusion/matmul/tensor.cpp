#include "fusion/matmul/matmul.h"

// A group multiplies one tile on tensor cores. Its own threads fill a ring of stages in shared memory, so it takes
// operands that lie in any way, and needs no more than `copy_async`.
namespace isobit::fusion {
namespace {

using mma::Panel;

struct TensorTiling {
  int rows;
  int columns;
  int threads;
  int stages;
  /// How many panels deep a stage is.
  int panels = 1;
};

struct TensorMatmul {
  static constexpr std::string_view name = "tensor matmul";
  TileGrid grid;
  const mma::Instruction* instruction;
  TensorTiling tiling;
  bool starts_early;

  void build(Body& body) const {
    const MatmulTile tile(body, grid, body.group());
    ir::Builder& builder = tile.builder;
    const Schedule& schedule = body.schedule();
    const block::Group group(builder, 1);
    const block::Placement placement =
        *block::native_placement(*instruction, {tiling.rows, tiling.columns}, schedule.group_size);
    const auto loader = [&](const MatmulOperand& operand, int side) {
      return tile.loader(operand, Panel::piece, block::panel_layout(tile.order.dtype, side, operand.is_across()), true);
    };
    const block::Pipeline pipeline(builder, {loader(tile.left, tiling.rows), loader(tile.right, tiling.columns)},
                                   {.stages = tiling.stages,
                                    .parts = tiling.panels,
                                    .feeds_async_mmas = instruction->is_async(),
                                    .is_dynamic = true,
                                    .index_dtype = schedule.index_dtype});
    // Left alone, a compiler saves registers by loading each fragment just before its use.
    if (!instruction->is_async()) builder.leave_room_for(1);
    if (starts_early) builder.start_early();
    const block::Mma chain(group, plan_mma(mma::named(instruction->name), tile.order, placement, Panel::side),
                           tile.zeros(placement.register_count(), 1));
    pipeline.for_each_step(tile.index(0), tile.depth, [&](const block::Pipeline::Step& step) {
      if (instruction->is_async()) step.refill();
      chain.add(step.tiles[0], step.tiles[1], Panel::side, 1);
    });
    const StagedEpilogue epilogue(body, pipeline.drain(), tiling.rows, tiling.columns);
    const block::Fields accumulators = chain.result();
    builder.barrier();
    epilogue.stage(tile, placement, accumulators);
    builder.barrier();
    epilogue.finish(tile, tile.member, schedule.group_size);
  }
};

/// These take the largest tile that leaves few multiprocessors idle.
bool fills(const MatmulShape& shape, int rows, int columns, const Target& target) {
  return shape.pieces(rows, columns) >= target.multiprocessors * 8 / 11;
}

TensorTiling tile_for_warpgroups(const MatmulShape& shape, const mma::Instruction& instruction, const Target& target) {
  int rows = shape.rows > instruction.shape.m ? 2 * instruction.shape.m : instruction.shape.m;
  int columns = instruction.shape.n;
  while (columns > Panel::side && (!fills(shape, rows, columns, target) || columns >= 2 * shape.columns)) columns /= 2;
  if (!fills(shape, rows, columns, target)) rows = instruction.shape.m;
  // With a short k, a second group on the multiprocessor hides the start and the end of the first.
  const bool leaves_room = columns == Panel::side && shape.depth <= 32 * Panel::side;
  return {rows, columns, rows / instruction.shape.m * instruction.threads,
          columns > 2 * Panel::side || leaves_room ? 4 : 6};
}

/// Four warps share at most the 99 KiB that every card has, so larger cards run two groups on each multiprocessor.
TensorTiling tile_for_warps(const MatmulShape& shape, const mma::Instruction& instruction, const Target& target) {
  constexpr int most_bytes = 99 << 10;
  constexpr int warps = 4;
  int rows = static_cast<int>(std::clamp<int64_t>(shape.row_class(), instruction.shape.m, 128));
  int columns = static_cast<int>(std::clamp<int64_t>(ceil_pow2(shape.columns), warps * instruction.shape.n, 128));
  while (!fills(shape, rows, columns, target) && std::max(rows, columns) > warps * instruction.shape.n)
    (columns >= rows ? columns : rows) /= 2;
  const auto bytes = [&](int operand, int side) {
    return block::panel_layout(shape.order.dtype, side, shape.is_across(operand)).bytes();
  };
  const int room = most_bytes / (bytes(0, rows) + bytes(1, columns));
  // Small tiles spread the cost of a barrier over more of k.
  const int panels = std::clamp(room / 4, 1, 4);
  return {rows, columns, warps * instruction.threads, std::min(room / panels, 8), panels};
}

}  // namespace

Choice choose_tensor_matmul(const MatmulShape& shape, const mma::Instruction& instruction, const Target& target) {
  const TensorTiling tiling =
      (instruction.is_async() ? tile_for_warpgroups : tile_for_warps)(shape, instruction, target);
  Choice choice{.schedule = {.lanes = Panel::piece,
                             .result_lanes = StagedEpilogue::result_lanes(shape.problem),
                             .group_size = tiling.threads}};
  const Cut cut{
      .rows = tiling.rows, .columns = tiling.columns, .segment = shape.longest_segment(), .band = 2 * usual_band};
  choice.strategy = TensorMatmul{.grid = shape.cut(choice, cut),
                                 .instruction = &instruction,
                                 .tiling = tiling,
                                 .starts_early = target.can_start_early};
  return choice;
}

}  // namespace isobit::fusion
