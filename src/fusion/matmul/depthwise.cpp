#include "block/scratch.h"
#include "fusion/matmul/matmul.h"
#include "math/number.h"

// In a depthwise convolution each column has windows of its own, so there is nothing for a group to share. A thread
// takes vectors of columns for a few rows, and reads for itself. A GPU also takes tiny convolutions this way.
namespace isobit::fusion {
namespace {

struct DepthwiseMatmul {
  static constexpr std::string_view name = "depthwise matmul";
  TileGrid grid;
  /// The block of accumulators that is in registers.
  int rows;
  int vectors;
  /// On a GPU, each thread has a tile of one block, and this many have one.
  bool is_by_threads;
  ir::Argument tiles{};

  void build(Body& body) const {
    if (!is_by_threads) return take_blocks(body, MatmulTile(body, grid, body.group()));
    const Value number = block::thread_iterations(body.builder(), 1, body.schedule().index_dtype)[0];
    body.builder().if_then(number < body.index(tiles), [&] {
      const MatmulTile tile(body, grid, number);
      const block::Fields sums = multiply(body, tile, body.index(0), body.index(0));
      for (int row = 0; row < rows; ++row) tile.epilogue(sums[row], body.index(row), body.index(0));
    });
  }

  void take_blocks(Body& body, const MatmulTile& tile) const {
    const int lanes = body.schedule().result_lanes;
    const int width = vectors * lanes;
    const block::Scratch finished(tile.zeros(1, 1), int64_t{rows} * width);
    tile.builder.for_range(0, tile.rows, rows, [&](Value row) {
      tile.builder.for_range(0, tile.columns, width, [&](Value column) {
        const block::Fields sums = multiply(body, tile, row, column);
        // Loops keep the epilogue to one copy.
        for (int i = 0; i < length(sums); ++i) finished.store(tile.index(int64_t{i} * lanes), {sums[i]});
        tile.builder.for_range(0, min(tile.rows - row, rows), 1, [&](Value r) {
          tile.builder.for_range(0, min(tile.columns - column, width), lanes, [&](Value c) {
            tile.epilogue(finished.load(r * width + c, lanes)[0], row + r, column + c);
          });
        });
      });
    });
  }

  block::Fields multiply(Body& body, const MatmulTile& tile, Value row, Value column) const {
    const int lanes = body.schedule().result_lanes;
    const bool is_ragged = body.schedule().ragged;
    const auto load_columns = [&](const MatmulOperand& operand, Value index, int vector, Value exists) {
      const Value first = is_ragged ? column + vector * lanes : min(column + vector * lanes, tile.columns - lanes);
      const ir::Address from{.memory = operand.memory,
                             .index = index + (vectors > 1 ? first : column) * operand.side_stride,
                             .stride = operand.is_across() || lanes == 1 ? Value() : operand.side_stride,
                             .guard = is_ragged ? body.guard(exists, tile.columns - first) : exists,
                             .hints = {.aligned = operand.is_across() && operand.access.aligned}};
      return math::cast(tile.builder.load(from, lanes), tile.dtype);
    };
    const WindowReader& windows = *tile.left.windows;
    std::vector<WindowReader::Part> own(rows);
    for (int r = 0; r < rows; ++r) own[r] = windows.row(min(row + r, tile.rows - 1));
    const auto fetch = [&](Value k, int /*count*/) {
      const WindowReader::Part along = windows.along(k);
      block::Fields rights(vectors);
      for (int i = 0; i < vectors; ++i) rights[i] = load_columns(tile.right, tile.right.index(0, k), i, {});
      std::vector<block::OperandPairs> step(1);
      for (const WindowReader::Part& each : own) {
        const ir::Address from = windows.address(each, along);
        for (int i = 0; i < vectors; ++i) {
          step[0].emplace_back(grid.is_pairwise ? load_columns(tile.left, from.index, i, from.guard)
                                                : math::cast(tile.builder.load(from), tile.dtype),
                               rights[i]);
        }
      }
      return step;
    };
    return block::sum_products(tile.order, tile.zeros(rows * vectors, lanes), tile.depth, grid.levels, {1, fetch});
  }
};

}  // namespace

Choice choose_depthwise_matmul(const MatmulShape& shape, const Target& target) {
  const bool is_gpu = target.is_gpu();
  // In software, an accumulator in a matrix unit's order takes four registers.
  const bool is_in_software = shape.order.unit != nullptr;
  // A window of 3 × 3 taps then leaves no row empty.
  const int gpu_rows = shape.rows % 3 == 0 && shape.rows % 4 != 0 ? 3 : 4;
  const int rows = at_most(is_gpu && !is_in_software ? gpu_rows : 2, shape.row_class());
  int lanes = is_gpu ? shape.operand_lanes() : register_lanes(shape.problem.terms, target);
  lanes = at_most(is_gpu && is_in_software ? 2 : lanes, ceil_pow2(shape.columns));
  while (is_gpu && shape.columns % lanes != 0) lanes /= 2;
  // Finding a tap takes a CPU longer than several vectors of products do.
  const int vectors = is_gpu || is_in_software ? 1 : at_most(4, ceil_div(shape.columns, lanes));

  Cut cut{.rows = rows, .columns = lanes, .segment = 0};
  if (!is_gpu) {
    constexpr int64_t group_products = 1 << 17;
    cut.columns = round_up(std::min<int64_t>(shape.columns, shape.depth > block::matmul_run ? 64 : 1024), lanes);
    cut.rows =
        round_up(ceil_div(group_products, cut.columns * std::min<int64_t>(shape.depth, block::matmul_run)), rows);
  }
  cut.segment = shape.segment_for(shape.tiles(cut.rows, cut.columns), is_gpu ? 1024 * target.multiprocessors : 64);
  Choice choice{.schedule = {.lanes = lanes,
                             .result_lanes = lanes,
                             .group_size = is_gpu ? at_most(128, target.max_group_size) : 1}};
  DepthwiseMatmul strategy{.grid = shape.cut(choice, cut), .rows = rows, .vectors = vectors, .is_by_threads = is_gpu};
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
