#include "fusion/matmul/matmul.h"

// Chooses among a GPU's strategies. Where no operand is used twice, a thread takes one accumulator and reads for
// itself.
namespace isobit::fusion {
namespace {

using block::Fields;
using block::OperandPairs;

struct DirectMatmul {
  static constexpr std::string_view name = "direct matmul";
  /// The values of k that are loaded at once.
  static constexpr int depth = 32;
  TileGrid grid;
  /// How many threads have a tile.
  ir::Argument tiles;

  void build(Body& body) const;
};

void DirectMatmul::build(Body& body) const {
  body.builder().leave_room_for(4);
  const Value number = block::thread_iterations(body.builder(), 1, body.schedule().index_dtype)[0];
  body.builder().if_then(number < body.index(tiles), [&] {
    const MatmulTile tile(body, grid, number);
    const auto read = [&](const MatmulOperand& operand, Value k, int count) {
      const bool is_wide = operand.access.step == LaneStep::unit && operand.access.aligned && count > 1;
      const int lanes = is_wide ? body.schedule().lanes : 1;
      Fields values;
      for (int j = 0; j < count; j += lanes) {
        const ir::Address from{.memory = operand.memory, .index = operand.index(0, k + j), .hints = {.aligned = true}};
        const Value vector = math::cast(tile.builder.load(from, lanes), tile.dtype);
        for (int lane = 0; lane < lanes; ++lane) values.push_back(extract(vector, lane));
      }
      return values;
    };
    const auto fetch = [&](Value k, int count) {
      const Fields lefts = read(tile.left, k, count);
      std::vector<OperandPairs> steps(count);
      std::ranges::transform(lefts, read(tile.right, k, count), steps.begin(),
                             [](Value a, Value b) { return OperandPairs{{a, b}}; });
      return steps;
    };
    const Fields accumulators =
        block::sum_products(tile.order, tile.zeros(1, 1), tile.depth, grid.levels, {depth, fetch});
    tile.epilogue(accumulators[0], tile.index(0), tile.index(0));
  });
}

Choice choose_direct(const MatmulShape& shape, const Target& target) {
  if (shape.problem.windows != nullptr) return choose_depthwise_matmul(shape, target);
  Choice choice{.schedule = {.lanes = shape.operand_lanes(), .group_size = at_most(128, target.max_group_size)}};
  const int64_t segment = shape.segment_for(shape.tiles(1, 1), 1024 * target.multiprocessors);
  const TileGrid grid = shape.cut(choice, {.rows = 1, .columns = 1, .segment = segment});
  choice.strategy = DirectMatmul{.grid = grid, .tiles = choice.launch.pass(choice.groups)};
  choice.groups = ceil_div(choice.groups, choice.schedule.group_size);
  return choice;
}

}  // namespace

Choice choose_gpu_matmul(const MatmulShape& shape, const Target& target) {
  constexpr int64_t tiny_matrix = 64;
  if (shape.is_pairwise || shape.row_class() * shape.columns <= tiny_matrix) return choose_direct(shape, target);
  for (const mma::Instruction* each : mma::matching(target.instructions, shape.order.unit, shape.order.dtype)) {
    if (each->order == nullptr || target.max_group_size < 4 * each->threads) continue;
    const bool is_bulk =
        each->is_async() && target.has_bulk_copies && can_copy_in_bulk(shape, 0) && can_copy_in_bulk(shape, 1);
    return (is_bulk ? choose_bulk_matmul : choose_tensor_matmul)(shape, *each, target);
  }
  std::optional<Choice> tiled = choose_tiled_matmul(shape, target);
  return tiled ? *std::move(tiled) : choose_direct(shape, target);
}

}  // namespace isobit::fusion
