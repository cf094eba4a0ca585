#include "fusion/matmul/matmul.h"

// For an instruction that reads panels. They pass through a ring of stages in shared memory: while one is multiplied,
// the one before it may still be, and the others are being filled.
namespace isobit::fusion {
namespace {

using mma::Panel;

struct TensorMatmul {
  static constexpr std::string_view name = "tensor matmul";
  TileGrid grid;
  const mma::Instruction* instruction;
  int tile_rows;
  int tile_columns;
  int stages;

  void build(Body& body) const {
    const MatmulTile tile(body, grid, body.group());
    ir::Builder& builder = tile.builder;
    const Schedule& schedule = body.schedule();
    const block::Group group(builder, 1);
    const block::Placement placement =
        *block::native_placement(*instruction, {tile_rows, tile_columns}, schedule.group_size);
    const auto loader = [&](const MatmulOperand& operand, int side) {
      return tile.loader(operand, Panel::piece,
                         {.dtype = tile.order.dtype,
                          .side = side,
                          .depth = Panel::side,
                          .is_across = operand.is_across(),
                          .is_panels = true});
    };
    const block::Pipeline pipeline(builder, {loader(tile.left, tile_rows), loader(tile.right, tile_columns)},
                                   {.stages = stages, .is_dynamic = true, .index_dtype = schedule.index_dtype});
    const block::Mma chain(group, plan_mma(mma::named(instruction->name), tile.order, placement, Panel::side),
                           tile.zeros(placement.register_count(), 1));
    pipeline.for_each_step(tile.index(0), tile.depth,
                           [&](auto tiles) { chain.add(tiles[0], tiles[1], Panel::side, 1); });
    const int memory = pipeline.drain();
    const block::Fields accumulators = chain.result();

    // The accumulators cross shared memory as float32, so that each thread runs the epilogue on whole vectors, in a
    // loop.
    const auto place = [&](auto row, auto column) { return (row * (tile_columns + Panel::piece) + column) * 2; };
    const auto at = [&](Value index) {
      return ir::Address{.memory = memory, .index = index, .hints = {.aligned = true}};
    };
    const Value own_row = group.indices(placement, 0)[0];
    const Value own = place(own_row, group.indices(placement, 1)[0]);
    builder.barrier();
    for (int i = 0; i < length(accumulators); i += 2) {
      const block::Vector step = layout::combination(placement.registers, i);
      builder.store(at(own + place(step / tile_columns, step % tile_columns)),
                    pack(std::span(accumulators).subspan(i, 2)));
    }
    builder.barrier();
    const int lanes = schedule.result_lanes;
    builder.for_range(tile.member * lanes, tile.rows * tile_columns, schedule.group_size * lanes, [&](Value element) {
      const auto [row, column] = divide(element, tile_columns);
      tile.epilogue(builder.load_as({float32, lanes}, at(place(row, column))), row, column);
    });
  }
};

}  // namespace

Choice choose_tensor_matmul(const MatmulShape& shape, const mma::Instruction& instruction, const Target& target) {
  // The largest tile that leaves few multiprocessors idle.
  const int enough_tiles = target.multiprocessors * 8 / 11;
  int rows = shape.rows > instruction.shape.m ? 2 * instruction.shape.m : instruction.shape.m;
  int columns = instruction.shape.n;
  while (columns > Panel::side && (shape.tiles(rows, columns) < enough_tiles || columns >= 2 * shape.columns))
    columns /= 2;
  if (shape.tiles(rows, columns) < enough_tiles) rows = instruction.shape.m;
  Choice choice{.schedule = {.lanes = Panel::piece,
                             .result_lanes = 4,
                             .group_size = rows / instruction.shape.m * instruction.threads}};
  choice.strategy = TensorMatmul{
      .grid =
          shape.cut(choice, {.rows = rows, .columns = columns, .segment = shape.longest_segment(), .in_bands = true}),
      .instruction = &instruction,
      .tile_rows = rows,
      .tile_columns = columns,
      .stages = columns > 2 * Panel::side ? 4 : 6};
  return choice;
}

}  // namespace isobit::fusion
