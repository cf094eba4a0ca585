#include <cmath>

#include "block/folds.h"
#include "fusion/matmul/matmul.h"
#include "math/number.h"

// A group takes a tile through shared memory, a few values of k at a time, and loads the next into registers while it
// multiplies. Where no operand is used twice, a thread takes one accumulator and reads for itself.
namespace isobit::fusion {
namespace {

using block::Fields;
using block::matmul_run;
using block::OperandPairs;

constexpr int access_bytes = 16;

/// The lanes of one access to shared memory, out of a thread's `count` rows or columns.
int block_lanes(int count, DType dtype) { return std::min(count, access_bytes / itemsize(dtype)); }

struct Tiling {
  int tile_rows;
  int tile_columns;
  /// The block of accumulators that a thread has.
  int rows;
  int columns;
  /// The values of k in a stage.
  int depth;

  /// The threads of one slice.
  int threads() const { return tile_rows / rows * tile_columns / columns; }
  int shared_bytes(DType dtype, int slices = 1) const {
    const int staged = 2 * depth * (tile_rows + tile_columns + block_lanes(rows, dtype) + block_lanes(columns, dtype));
    return slices * (staged + (slices > 1 ? rows * tile_columns : 0)) * itemsize(dtype);
  }

  /// Neighbouring threads have neighbouring vectors, and each warp is `down` by `across` threads.
  block::Placement placement(DType dtype, int down, int across) const {
    const int warps_across = std::max(tile_columns / columns / across, 1);
    layout::Dealer dealer({tile_rows, tile_columns});
    dealer.registers(1, block_lanes(columns, dtype)).registers(0, block_lanes(rows, dtype));
    dealer.threads(1, across)
        .threads(0, down)
        .threads(1, warps_across)
        .threads(0, threads() / (down * across * warps_across));
    block::Placement made = dealer.finish();
    std::ranges::sort(made.registers);
    return made;
  }
};

struct TiledMatmul {
  static constexpr std::string_view name = "tiled matmul";
  TileGrid grid;
  Tiling tiling;
  mma::Set instructions;
  bool is_dynamic;

  void build(Body& body) const;
  block::Placement choose_placement(const MatmulTile& tile) const;
  void join_slices(const MatmulTile& tile, const block::RunPartials& partials) const;
};

/// A warp has the shape that a matrix instruction needs. Without one, 4 by 8 reads the least shared memory.
block::Placement TiledMatmul::choose_placement(const MatmulTile& tile) const {
  for (const mma::Instruction* each : mma::matching(instructions, tile.order.unit, tile.order.dtype)) {
    const mma::Index last = each->c.at(each->threads - 1, 0);
    const int down = 1 << std::popcount(static_cast<unsigned>(last.m));
    block::Placement placement = tiling.placement(tile.dtype, down, each->threads / down);
    const bool is_exact =
        placement.thread_count() == tiling.threads() && placement.register_count() == tiling.rows * tiling.columns;
    if (is_exact && plan_mma(instructions, tile.order, placement, tiling.depth).instruction != nullptr)
      return placement;
  }
  const int across = tiling.tile_columns / tiling.columns;
  return tiling.threads() >= 4 * across ? tiling.placement(tile.dtype, 4, 8) : tiling.placement(tile.dtype, 1, across);
}

/// The tree over the slices, whose threads have a column each.
void TiledMatmul::join_slices(const MatmulTile& tile, const block::RunPartials& partials) const {
  ir::Builder& builder = tile.builder;
  const int memory = builder.declare({.space = ir::Memory::Space::shared,
                                      .dtype = tile.dtype,
                                      .size = grid.slices * tiling.rows * tiling.tile_columns,
                                      .is_dynamic = is_dynamic});
  const auto place = [&](Value row, ir::Input slice) {
    return ir::Address{memory, (row * grid.slices + slice) * tiling.tile_columns + tile.member};
  };
  builder.for_range(0, tile.rows, 1, [&](Value row) { builder.store(place(row, tile.slice), partials.total(row, 1)); });
  builder.barrier();
  builder.for_range(tile.slice, tile.rows, grid.slices, [&](Value row) {
    Fields level(grid.slices);
    for (int slice = 0; slice < grid.slices; ++slice) level[slice] = builder.load(place(row, slice));
    while (level.size() > 1) level = block::pair_up(level, ir::operator+);
    tile.epilogue(level[0], row, tile.member);
  });
}

void TiledMatmul::build(Body& body) const {
  const MatmulTile tile(body, grid, body.group());
  ir::Builder& builder = tile.builder;
  const Schedule& schedule = body.schedule();
  const auto loader = [&](const MatmulOperand& operand, int side, int own) {
    const bool is_wide = operand.access.aligned && (!operand.is_across() || side >= schedule.lanes);
    // Threads that store along k then meet different banks.
    const int padding = operand.is_across() || side == 1 ? 0 : block_lanes(own, tile.dtype);
    return tile.loader(
        operand, is_wide ? schedule.lanes : 1,
        {.dtype = tile.dtype, .side = side, .depth = tiling.depth, .is_across = true, .padding = padding});
  };
  const block::Pipeline pipeline(
      builder,
      {loader(tile.left, tiling.tile_rows, tiling.rows), loader(tile.right, tiling.tile_columns, tiling.columns)},
      {.slices = grid.slices, .is_dynamic = is_dynamic, .index_dtype = schedule.index_dtype});
  const block::Group group(builder, 1);
  const block::Placement placement = choose_placement(tile);
  const int count = placement.register_count();
  // Three groups of the largest tiles fit anyway. A compiler that knows it reads shared memory further ahead.
  if (count == 64 && tile.left.access.aligned && tile.right.access.aligned) builder.leave_room_for(3);
  const int lanes = schedule.result_lanes;
  const block::RunPartials partials(builder, tile.dtype, count, grid.levels);
  const Value zero = tile.index(0);

  const Value runs = tile.runs();
  builder.for_range(0, runs, 1, [&](Value run) {
    Fields vectors = partials.start(run, zero, tile.zeros(count / lanes, lanes));
    Fields scalars(count);
    for (int i = 0; i < count; ++i) scalars[i] = extract(vectors[i / lanes], i % lanes);
    const block::Mma chain(group, plan_mma(instructions, tile.order, placement, tiling.depth), scalars);
    pipeline.for_each_step(run * matmul_run, min((run + 1) * matmul_run, tile.longest),
                           [&](auto tiles) { chain.add(tiles[0], tiles[1], tiling.depth, tiling.depth); });
    scalars = chain.result();
    for (int i = 0; i < length(vectors); ++i) vectors[i] = pack(std::span(scalars).subspan(i * lanes, lanes));
    partials.push(run, runs, zero, vectors);
  });

  if (grid.slices > 1) return join_slices(tile, partials);
  builder.for_range(0, tile.index(count), lanes, [&](Value number) {
    const auto along = [&](int axis) {
      const block::Placement line = placement.seen_as({placement.shape[axis]}, {axis});
      return group.combination(line.threads, zero.dtype()).value +
             block::combination(bits(number), line.registers, zero.dtype()).value;
    };
    const Value row = along(0);
    tile.epilogue(partials.total(number, lanes), row, along(1));
  });
}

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

struct Candidate {
  Tiling tiling;
  /// The share of a multiprocessor's multiplications that it reaches.
  double efficiency;

  /// Estimates the cycles that the launch takes.
  double time(const MatmulShape& shape, int64_t segment, const Target& target) const {
    constexpr double lanes = 128;
    constexpr double load_latency = 600;
    constexpr double launch = 5000;
    constexpr double partials_per_cycle = 200;
    const int64_t segments = ceil_div(shape.depth, segment);
    const int64_t tile_count = shape.tiles(tiling.tile_rows, tiling.tile_columns);
    const auto depth = static_cast<double>(std::min(segment, shape.depth));
    const auto turns = static_cast<double>(ceil_div(tile_count * segments, target.multiprocessors));
    // It takes some warps to hide each other's waits.
    const double crowding = 1 + 0.4 * 128 / (turns * tiling.threads());
    const double area = tiling.tile_rows * tiling.tile_columns;
    const double joining = launch + static_cast<double>(tile_count * segments) * area / partials_per_cycle;
    return std::hypot(crowding * turns * area * depth / (lanes * efficiency), depth / tiling.depth * load_latency) +
           (segments > 1 ? joining : 0);
  }
};

constexpr auto candidates = std::to_array<Candidate>({
    {.tiling = {.tile_rows = 1, .tile_columns = 64, .rows = 1, .columns = 1, .depth = 32}, .efficiency = 0.03},
    {.tiling = {.tile_rows = 4, .tile_columns = 64, .rows = 4, .columns = 1, .depth = 32}, .efficiency = 0.12},
    {.tiling = {.tile_rows = 16, .tile_columns = 64, .rows = 4, .columns = 2, .depth = 32}, .efficiency = 0.35},
    {.tiling = {.tile_rows = 32, .tile_columns = 64, .rows = 4, .columns = 4, .depth = 16}, .efficiency = 0.5},
    {.tiling = {.tile_rows = 64, .tile_columns = 64, .rows = 8, .columns = 4, .depth = 16}, .efficiency = 0.62},
    {.tiling = {.tile_rows = 128, .tile_columns = 64, .rows = 8, .columns = 8, .depth = 16}, .efficiency = 0.68},
});

/// The values of k in one access to global memory.
int operand_lanes(const MatmulShape& shape) {
  const Terms& terms = shape.problem.terms;
  return access_bytes / std::max({itemsize(terms[0].dtype), itemsize(terms[1].dtype), 2});
}

Choice choose_tiled(Tiling tiling, int64_t segment, const MatmulShape& shape, const Target& target) {
  // Where few rows need k cut, a group takes all the pieces if it can, which saves the launch that would join them.
  constexpr int64_t most_slices = 16;
  constexpr int least_tiles = 8;
  Tiling narrow = tiling;
  narrow.tile_columns = 32;
  int slices = at_most(most_slices, shape.longest_segment() / segment);
  const bool pays = tiling.columns == 1 && shape.order.has_runs() && shape.depth <= shape.longest_segment() &&
                    shape.tiles(tiling.tile_rows, tiling.tile_columns) >= least_tiles;
  const bool fits = slices * narrow.threads() <= target.max_group_size &&
                    narrow.shared_bytes(shape.dtype, slices) <= target.shared_bytes;
  if (!pays || !fits) slices = 1;
  if (slices > 1) tiling = narrow;

  Choice choice{.schedule = {.lanes = operand_lanes(shape),
                             .result_lanes = block_lanes(tiling.columns, shape.dtype),
                             .group_size = slices * tiling.threads()}};
  const Cut cut{.rows = tiling.tile_rows,
                .columns = tiling.tile_columns,
                .segment = slices > 1 ? shape.longest_segment() : segment,
                .in_bands = tiling.tile_rows > 1,
                .slices = slices};
  choice.strategy = TiledMatmul{.grid = shape.cut(choice, cut),
                                .tiling = tiling,
                                .instructions = target.instructions,
                                .is_dynamic = tiling.shared_bytes(shape.dtype, slices) > plain_shared_bytes};
  return choice;
}

Choice choose_direct(const MatmulShape& shape, const Target& target) {
  Choice choice{.schedule = {.lanes = operand_lanes(shape), .group_size = at_most(128, target.max_group_size)}};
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
    if (each->is_async() && target.max_group_size >= 2 * each->threads)
      return choose_tensor_matmul(shape, *each, target);
  }

  // In software, an accumulator in a matrix unit's order takes four registers.
  const int most_accumulators = shape.order.unit != nullptr ? 16 : 256 / itemsize(shape.dtype);
  std::optional<std::pair<Tiling, int64_t>> best;
  double least_time = HUGE_VAL;
  for (Candidate candidate : candidates) {
    Tiling& tiling = candidate.tiling;
    while (tiling.shared_bytes(shape.dtype) > target.shared_bytes) tiling.depth /= 2;
    if (tiling.threads() > target.max_group_size || tiling.rows * tiling.columns > most_accumulators) continue;
    for (int64_t segment = shape.longest_segment(); segment >= shape.shortest_segment(); segment /= 2) {
      const double time = candidate.time(shape, segment, target);
      if (time < least_time) best = {tiling, segment};
      least_time = std::min(least_time, time);
    }
  }
  return best ? choose_tiled(best->first, best->second, shape, target) : choose_direct(shape, target);
}

}  // namespace isobit::fusion
