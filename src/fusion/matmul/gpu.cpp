#include "fusion/matmul/matmul.h"

// Chooses among a GPU's strategies. Where no operand is used twice, a thread or a small team takes one
// accumulator.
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

/// A thread that reads a long chain for itself touches a line of the cache with each load. Here a team reads
/// neighbouring values of k, and hands the accumulator from member to member. What the others compute meanwhile is
/// dropped.
struct RelayMatmul {
  static constexpr std::string_view name = "relay matmul";
  TileGrid grid;
  int team_size;
  /// How many vectors of each operand a thread loads at once, and their lanes.
  int loads;
  int lanes;
  ir::Argument tiles;

  void build(Body& body) const {
    ir::Builder& builder = body.builder();
    const auto [number, member] =
        divide(block::thread_iterations(builder, 1, body.schedule().index_dtype)[0], team_size);
    // All the threads of a warp take part in each exchange. Zeros past a tile's own depth change no accumulator.
    const MatmulTile tile(body, grid, min(number, body.index(tiles) - 1));
    const Value depth = body.index(grid.segment_size);
    const Value runs = divide_up(depth, block::matmul_run);
    const block::RunPartials partials(builder, tile.dtype, 1, grid.levels);
    builder.for_range(0, runs, 1, [&, first = member * lanes](Value run) {
      const ir::Variable accumulator(tile.zeros(1, 1)[0]);
      const Value start = run * block::matmul_run;
      builder.for_range(start, min(start + block::matmul_run, depth), loads * team_size * lanes,
                        [&](Value k) { accumulator.set(relay(tile, k + first, accumulator.get())); });
      partials.push(run, runs, tile.index(0), {accumulator.get()});
    });
    builder.if_then((member == 0) & (number < body.index(tiles)),
                    [&] { tile.epilogue(partials.total(tile.index(0), 1), tile.index(0), tile.index(0)); });
  }

  /// The first member has the accumulator before and after.
  Value relay(const MatmulTile& tile, Value first, Value accumulator) const {
    OperandPairs vectors;
    for (int load = 0; load < loads; ++load) {
      const Value k = first + load * team_size * lanes;
      const auto read = [&](const MatmulOperand& operand) {
        return tile.builder.load({operand.memory, operand.index(0, k), {}, k < tile.depth, {.aligned = true}}, lanes);
      };
      const Value left = read(tile.left);
      vectors.emplace_back(left, read(tile.right));
    }
    for (const auto& [left, right] : vectors) {
      const Value a = math::cast(left, tile.dtype);
      const Value b = math::cast(right, tile.dtype);
      for (int member = 0; member < team_size; ++member) {
        for (int lane = 0; lane < lanes; ++lane) accumulator = fma(extract(a, lane), extract(b, lane), accumulator);
        accumulator = exchange(accumulator, member ^ ((member + 1) % team_size));
      }
    }
    return accumulator;
  }
};

std::optional<Choice> choose_relay(const MatmulShape& shape, const Target& target) {
  constexpr int64_t least_depth = 64;
  // Memory is at its quickest if a team asks for about 1 KiB at once. Short rows lie side by side anyway.
  const bool is_long = shape.depth >= block::matmul_run;
  const int team_size = is_long ? 8 : 4;
  const auto is_along = [&](int operand) { return shape.access(operand, 1).step == LaneStep::unit; };
  if (!shape.order.has_runs() || shape.depth < least_depth || shape.problem.grouping.axis != Grouping::Axis::none ||
      !is_along(0) || !is_along(1) || !target.has_shuffles || target.warp_size < team_size ||
      target.max_group_size < target.warp_size)
    return std::nullopt;
  const int widest = shape.operand_lanes();
  const int lanes = shape.access(0, widest).aligned && shape.access(1, widest).aligned ? widest : 1;
  const int loads = std::min<int>((is_long ? 8 : 4) * (lanes == 1 ? 2 : 1), block::matmul_run / (team_size * lanes));
  Choice choice{.schedule = {.lanes = widest, .group_size = at_most(128, target.max_group_size)}};
  const int64_t segment = shape.segment_for(shape.tiles(1, 1), 2048 * target.multiprocessors);
  const TileGrid grid = shape.cut(choice, {.rows = 1, .columns = 1, .segment = segment});
  choice.strategy = RelayMatmul{
      .grid = grid, .team_size = team_size, .loads = loads, .lanes = lanes, .tiles = choice.launch.pass(choice.groups)};
  choice.groups = ceil_div(choice.groups * team_size, choice.schedule.group_size);
  return choice;
}

Choice choose_direct(const MatmulShape& shape, const Target& target) {
  if (shape.problem.windows != nullptr) return choose_depthwise_matmul(shape, target);
  if (std::optional<Choice> relay = choose_relay(shape, target)) return *std::move(relay);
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
