#include "fusion/matmul/matmul.h"
#include "math/number.h"

// In a depthwise convolution each column has windows of its own, so there is nothing for a group to share. A thread
// takes a vector of columns for a few rows, and reads for itself. A GPU also takes tiny convolutions this way.
namespace isobit::fusion {
namespace {

struct DepthwiseMatmul {
  static constexpr std::string_view name = "depthwise matmul";
  TileGrid grid;
  /// How many rows have their accumulators in registers at once.
  int rows;
  /// On a GPU, each thread has a tile, and this many have one.
  bool is_by_threads;
  ir::Argument tiles{};

  void build(Body& body) const {
    if (!is_by_threads) {
      const MatmulTile tile(body, grid, body.group());
      return tile.builder.for_range(0, tile.rows, rows, [&](Value row) {
        tile.builder.for_range(0, tile.columns, body.schedule().result_lanes,
                               [&](Value column) { multiply(body, tile, row, column); });
      });
    }
    const Value number = block::thread_iterations(body.builder(), 1, body.schedule().index_dtype)[0];
    body.builder().if_then(number < body.index(tiles),
                           [&] { multiply(body, MatmulTile(body, grid, number), body.index(0), body.index(0)); });
  }

  void multiply(Body& body, const MatmulTile& tile, Value row, Value column) const {
    const int lanes = body.schedule().result_lanes;
    const auto load_columns = [&](const MatmulOperand& operand, Value index, Value exists) {
      const ir::Address from{.memory = operand.memory,
                             .index = index + column * operand.side_stride,
                             .stride = operand.is_across() || lanes == 1 ? Value() : operand.side_stride,
                             .guard = body.schedule().ragged ? body.guard(exists, tile.columns - column) : exists,
                             .hints = {.aligned = operand.is_across() && operand.access.aligned}};
      return tile.builder.load(from, lanes);
    };
    const WindowReader& windows = *tile.left.windows;
    std::vector<WindowReader::Part> own(rows);
    for (int r = 0; r < rows; ++r) own[r] = windows.row(min(row + r, tile.rows - 1));
    const auto fetch = [&](Value k, int /*count*/) {
      const WindowReader::Part along = windows.along(k);
      const Value right = math::cast(load_columns(tile.right, tile.right.index(0, k), {}), tile.dtype);
      block::OperandPairs pairs;
      for (const WindowReader::Part& each : own) {
        const ir::Address from = windows.address(each, along);
        const Value left = grid.is_pairwise ? load_columns(tile.left, from.index, from.guard) : tile.builder.load(from);
        pairs.emplace_back(math::cast(left, tile.dtype), right);
      }
      return std::vector<block::OperandPairs>{pairs};
    };
    const block::Fields sums =
        block::sum_products(tile.order, tile.zeros(rows, lanes), tile.depth, grid.levels, {1, fetch});
    for (int r = 0; r < rows; ++r) tile.epilogue(sums[r], row + r, column);
  }
};

}  // namespace

Choice choose_depthwise_matmul(const MatmulShape& shape, const Target& target) {
  const bool is_gpu = target.is_gpu();
  // In software, an accumulator in a matrix unit's order takes four registers.
  const bool is_in_software = shape.order.unit != nullptr;
  // A window of 3 × 3 taps then leaves no row empty.
  const int rows = at_most(is_in_software ? 2 : shape.rows % 3 == 0 && shape.rows % 4 != 0 ? 3 : 4, shape.row_class());
  int lanes = is_gpu ? shape.operand_lanes() : register_lanes(shape.problem.terms, target);
  lanes = at_most(is_gpu && is_in_software ? 2 : lanes, ceil_pow2(shape.columns));
  while (is_gpu && shape.columns % lanes != 0) lanes /= 2;

  Cut cut{.rows = rows, .columns = lanes, .segment = 0};
  if (!is_gpu) {
    constexpr int64_t group_products = 1 << 17;
    cut.columns = round_up(std::min<int64_t>(shape.columns, shape.depth > block::matmul_run ? 64 : 1024), lanes);
    cut.rows = round_up(ceil_div(group_products, cut.columns * std::min<int64_t>(shape.depth, block::matmul_run)), rows);
  }
  cut.segment = shape.segment_for(shape.tiles(cut.rows, cut.columns), is_gpu ? 1024 * target.multiprocessors : 64);
  Choice choice{.schedule = {.lanes = lanes,
                             .result_lanes = lanes,
                             .group_size = is_gpu ? at_most(128, target.max_group_size) : 1}};
  DepthwiseMatmul strategy{.grid = shape.cut(choice, cut), .rows = rows, .is_by_threads = is_gpu};
  // One run needs no tree, and so no memory.
  if (cut.segment <= block::matmul_run) strategy.grid.levels = 0;
  if (is_gpu) {
    strategy.tiles = choice.launch.pass(choice.groups);
    choice.groups = ceil_div(choice.groups, choice.schedule.group_size);
  }
  choice.strategy = strategy;
  return choice;
}

}  // namespace isobit::fusion
