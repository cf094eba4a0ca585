#include <cmath>

#include "block/folds.h"
#include "fusion/matmul/matmul.h"

// A group takes a tile through shared memory, a few values of k at a time, while it loads the next ones. This serves
// the tree order, and the orders of matrix units that the GPU lacks.
namespace isobit::fusion {
namespace {

using block::Fields;
using block::matmul_run;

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
  int stages = 2;
  int slices = 1;

  /// The threads of one slice.
  int threads() const { return tile_rows / rows * tile_columns / columns; }

  /// Neighbouring threads have neighbouring vectors, and each warp is `down` by `across` threads.
  block::Placement placement(DType dtype, int column_lanes, int down, int across) const {
    const int warps_across = std::max(tile_columns / columns / across, 1);
    layout::Dealer dealer({tile_rows, tile_columns});
    dealer.registers(1, column_lanes).registers(0, block_lanes(rows, dtype));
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
  /// The dtype of the accumulators.
  DType dtype;
  Tiling tiling;
  block::SharedLayout left;
  block::SharedLayout right;
  mma::Set instructions = 0;
  /// If set, the accumulators lie as this instruction has them.
  const mma::Instruction* native = nullptr;
  bool may_copy = false;
  bool starts_early = false;
  /// How many groups are to share a multiprocessor, or 0 to leave that to the compiler.
  int resident_groups = 0;
  TileGrid grid{};

  /// The slices' sums take the place of the first memory's stages.
  int shared_bytes() const {
    const auto staged = [&](const block::SharedLayout& layout) {
      return tiling.slices * tiling.stages * layout.bytes();
    };
    const int sums = tiling.slices > 1 ? tiling.slices * tiling.tile_rows * tiling.tile_columns * itemsize(dtype) : 0;
    const int apart = left.dtype == right.dtype ? 0 : staged(right);
    return static_cast<int>(round_up(std::max(staged(left) + staged(right) - apart, sums), 1024) +
                            round_up(apart, 1024));
  }
  /// Threads that read along k take columns that are next to each other's, whose lines start in different banks.
  int column_lanes() const { return native != nullptr ? 2 : right.is_across ? block_lanes(tiling.columns, dtype) : 1; }

  void build(Body& body) const;
  block::Placement choose_placement(const MatmulTile& tile) const;
};

/// A warp has the shape that a matrix instruction needs. Without one, 4 by 8 reads the least shared memory.
block::Placement TiledMatmul::choose_placement(const MatmulTile& tile) const {
  if (native != nullptr)
    return *block::native_placement(*native, {tiling.tile_rows, tiling.tile_columns}, tiling.threads());
  for (const mma::Instruction* each : mma::matching(instructions, tile.order.unit, tile.order.dtype)) {
    const mma::Index last = each->c.at(each->threads - 1, 0);
    const int down = 1 << std::popcount(static_cast<unsigned>(last.m));
    block::Placement placement = tiling.placement(tile.dtype, column_lanes(), down, each->threads / down);
    const bool is_exact =
        placement.thread_count() == tiling.threads() && placement.register_count() == tiling.rows * tiling.columns;
    if (is_exact && plan_mma(instructions, tile.order, placement, tiling.depth).instruction != nullptr)
      return placement;
  }
  const int across = tiling.tile_columns / tiling.columns;
  const bool is_tall = tiling.threads() >= 4 * across;
  return tiling.placement(tile.dtype, column_lanes(), is_tall ? 4 : 1, is_tall ? 8 : across);
}

void TiledMatmul::build(Body& body) const {
  const MatmulTile tile(body, grid, body.group());
  ir::Builder& builder = tile.builder;
  const Schedule& schedule = body.schedule();
  const auto loader = [&](const MatmulOperand& operand, const block::SharedLayout& layout) {
    const int lanes =
        std::min(schedule.lanes, access_bytes / itemsize(builder.kernel().memories[operand.memory].dtype));
    const bool is_wide = operand.access.aligned && (!operand.is_across() || layout.side >= lanes);
    return tile.loader(operand, is_wide ? lanes : 1, layout, may_copy);
  };
  const block::Pipeline pipeline(builder, {loader(tile.left, left), loader(tile.right, right)},
                                 {.stages = tiling.stages,
                                  .slices = grid.slices,
                                  .is_dynamic = shared_bytes() > plain_shared_bytes,
                                  .index_dtype = schedule.index_dtype});
  const block::Group group(builder, 1);
  const block::Placement placement = choose_placement(tile);
  const int count = placement.register_count();
  // A compiler that knows how many groups are to fit reads shared memory further ahead.
  if (resident_groups > 0) builder.leave_room_for(resident_groups);
  if (starts_early) builder.start_early();
  const int lanes = block_lanes(count, tile.dtype);
  const block::RunPartials partials(builder, tile.dtype, count, grid.levels);
  const Value zero = tile.index(0);

  const Value runs = tile.runs();
  builder.for_range(0, runs, 1, [&](Value run) {
    Fields vectors = partials.start(run, zero, tile.zeros(count / lanes, lanes));
    Fields scalars(count);
    for (int i = 0; i < count; ++i) scalars[i] = extract(vectors[i / lanes], i % lanes);
    const block::Mma chain(group, plan_mma(instructions, tile.order, placement, tiling.depth), scalars);
    pipeline.for_each_step(
        run * matmul_run, min((run + 1) * matmul_run, tile.longest), [&](const block::Pipeline::Step& step) {
          // Stores from registers wait for their loads, so they are best left to the end of the step.
          chain.add(step.tiles[0], step.tiles[1], tiling.depth, std::min(tiling.depth, std::max(1024 / count, 8)),
                    may_copy ? step.refill : nullptr);
        });
    scalars = chain.result();
    for (int i = 0; i < length(vectors); ++i) vectors[i] = pack(std::span(scalars).subspan(i * lanes, lanes));
    partials.push(run, runs, zero, vectors);
  });
  const int memory = pipeline.drain();

  // A loop keeps a long epilogue to one copy. Otherwise all the sums come back from the thread's memory together.
  const int result_lanes = schedule.result_lanes;
  const int batch = grid.slices > 1 || cost(body.terms()) <= 32 ? std::min(count, 32) : lanes;
  const auto for_each_vector = [&](const std::function<void(Value sums, Value row, Value column)>& visit) {
    builder.for_range(0, tile.index(count), batch, [&](Value first) {
      Fields sums(batch);
      for (int i = 0; i < batch; i += lanes) {
        const Value vector = partials.total(first + i, lanes);
        for (int lane = 0; lane < lanes; ++lane) sums[i + lane] = extract(vector, lane);
      }
      for (int i = 0; i < batch; i += result_lanes) {
        const auto along = [&](int axis) {
          const block::Placement line = placement.seen_as({placement.shape[axis]}, {axis});
          return group.combination(line.threads, zero.dtype()).value +
                 block::combination(bits(first), line.registers, zero.dtype()).value +
                 layout::combination(line.registers, i);
        };
        const Value row = along(0);
        visit(pack(std::span(sums).subspan(i, result_lanes)), row, along(1));
      }
    });
  };
  if (grid.slices == 1)
    return for_each_vector([&](Value sums, Value row, Value column) { tile.epilogue(sums, row, column); });

  // The slices are subtrees, and meet in shared memory.
  const int area = tiling.tile_rows * tiling.tile_columns;
  const int scale = itemsize(tile.dtype) / itemsize(left.dtype);
  const auto place = [&](Value index) {
    return ir::Address{.memory = memory, .index = index * scale, .hints = {.aligned = true}};
  };
  builder.grow(memory, grid.slices * area * scale);
  builder.barrier();
  for_each_vector([&](Value sums, Value row, Value column) {
    builder.store(place(tile.slice * area + row * tiling.tile_columns + column), sums);
  });
  builder.barrier();
  const Value first = builder.thread_id(zero.dtype()) * result_lanes;
  builder.for_range(first, tile.rows * tiling.tile_columns, schedule.group_size * result_lanes, [&](Value element) {
    Fields level(grid.slices);
    for (int slice = 0; slice < grid.slices; ++slice)
      level[slice] = builder.load_as({tile.dtype, result_lanes}, place(element + slice * area));
    while (level.size() > 1) level = block::pair_up(level, ir::operator+);
    const auto [row, column] = divide(element, tiling.tile_columns);
    tile.epilogue(level[0], row, column);
  });
}

/// The operand is widened, with its lines across k, so that one load gives a thread several of its rows or columns.
block::SharedLayout widened_layout(const MatmulShape& shape, int operand, const Tiling& tiling) {
  const int side = operand == 0 ? tiling.tile_rows : tiling.tile_columns;
  if (side == 1) return {shape.dtype, side, tiling.depth, false};
  // Threads that store along k then meet different banks.
  const int padding =
      shape.is_across(operand) ? 0 : block_lanes(operand == 0 ? tiling.rows : tiling.columns, shape.dtype);
  return {shape.dtype, side, tiling.depth, true, padding};
}

TiledMatmul through_registers(const MatmulShape& shape, const Tiling& tiling, const Target& target) {
  const bool is_largest = tiling.rows * tiling.columns == 64 && shape.access(0, shape.operand_lanes()).aligned &&
                          shape.access(1, shape.operand_lanes()).aligned;
  return {.dtype = shape.dtype,
          .tiling = tiling,
          .left = widened_layout(shape, 0, tiling),
          .right = widened_layout(shape, 1, tiling),
          // NVIDIA's instructions are slow on this layout.
          .instructions = target.has_async_copies ? 0 : target.instructions,
          .resident_groups = is_largest ? 3 : 0};
}

bool fits(const TiledMatmul& strategy, const Target& target) {
  return strategy.tiling.slices * strategy.tiling.threads() <= target.max_group_size &&
         strategy.shared_bytes() <= target.shared_bytes;
}

Choice complete(TiledMatmul strategy, int64_t segment, const MatmulShape& shape) {
  const Tiling& tiling = strategy.tiling;
  Choice choice{.schedule = {.lanes = shape.operand_lanes(),
                             .result_lanes = strategy.column_lanes(),
                             .group_size = tiling.slices * tiling.threads()}};
  strategy.grid = shape.cut(choice, {.rows = tiling.tile_rows,
                                     .columns = tiling.tile_columns,
                                     .segment = segment,
                                     .band = tiling.tile_rows > 1 ? usual_band : 1,
                                     .slices = tiling.slices});
  choice.strategy = strategy;
  return choice;
}

/// With few rows, the time goes in reading the right operand. It is copied as it lies, far ahead of its use, and the
/// slices of a group each take a piece of k, which saves the launch that would join them.
std::optional<Choice> choose_for_few_rows(const MatmulShape& shape, const Target& target) {
  constexpr int most_rows = 32;
  const DType stored = shape.stored_dtype(1);
  const int lanes = shape.operand_lanes();
  if (shape.row_class() > most_rows || shape.shortest_segment() > matmul_run || !shape.order.has_runs() ||
      !shape.access(1, lanes).aligned || lanes * itemsize(stored) != access_bytes)
    return std::nullopt;
  const auto rows = static_cast<int>(shape.row_class());
  const bool across = shape.is_across(1);
  // A warp's loads take at least 128 bytes in a row.
  const int columns = std::max(rows > 8 ? 4 : rows > 4 ? 2 : 1, across ? lanes / 4 : 1);
  const Tiling tiling{.tile_rows = rows,
                      .tile_columns = columns > 1 ? 64 : 32,
                      .rows = columns > 2 ? rows / 2 : rows,
                      .columns = columns,
                      .depth = std::min(columns > 1 ? 32 : 64, 16 * lanes),
                      .slices = at_most(lanes, shape.longest_segment() / matmul_run)};
  // Every thread reads the left operand, so with many rows it is widened once, on its way in.
  const DType own = rows > 16 ? shape.dtype : shape.stored_dtype(0);
  TiledMatmul strategy{.dtype = shape.dtype,
                       .tiling = tiling,
                       .left = {own, rows, tiling.depth, false, rows > 1 ? access_bytes / itemsize(own) : 0},
                       .right = {stored, tiling.tile_columns, tiling.depth, across, across ? 0 : lanes},
                       .may_copy = true,
                       .starts_early = target.can_start_early};
  const int64_t tiles = shape.tiles(rows, tiling.tile_columns);
  for (int& slices = strategy.tiling.slices; slices > 0; slices /= 2) {
    const int64_t segment =
        std::max(shape.segment_for(tiles, target.multiprocessors * 3 / 4), int64_t{slices} * matmul_run);
    strategy.resident_groups = tiles * ceil_div(shape.depth, segment) > target.multiprocessors ? 2 : 1;
    // The stages take all the room that there is. The system keeps 1 KiB for each group.
    const int room = (target.shared_bytes + 1024) / strategy.resident_groups - 1024;
    for (int& stages = strategy.tiling.stages = 5; stages > 1; --stages) {
      if (fits(strategy, target) && strategy.shared_bytes() <= room) return complete(strategy, segment, shape);
    }
  }
  return std::nullopt;
}

/// NVIDIA's float64 instructions take operands as they lie, one element at a time.
std::optional<Choice> choose_for_instruction(const MatmulShape& shape, const Target& target) {
  const std::vector<const mma::Instruction*> found = mma::matching(target.instructions, nullptr, shape.dtype);
  if (found.empty() || shape.order.unit != nullptr || shape.row_class() < 32 || shape.columns < 32) return std::nullopt;
  Tiling tiling{.tile_rows = 128, .tile_columns = 64, .rows = 8, .columns = 8, .depth = 16, .stages = 3};
  if (shape.tiles(tiling.tile_rows, tiling.tile_columns) < 2 * target.multiprocessors ||
      shape.row_class() < tiling.tile_rows)
    tiling = {.tile_rows = 32, .tile_columns = 64, .rows = 4, .columns = 4, .depth = 16, .stages = 3};
  // The 4 × 4 elements that half a warp reads then lie in different banks.
  constexpr int padding = 4;
  const TiledMatmul strategy{.dtype = shape.dtype,
                             .tiling = tiling,
                             .left = {shape.dtype, tiling.tile_rows, tiling.depth, shape.is_across(0), padding},
                             .right = {shape.dtype, tiling.tile_columns, tiling.depth, shape.is_across(1), padding},
                             .instructions = target.instructions,
                             .native = found[0],
                             .may_copy = true,
                             .resident_groups = tiling.rows > 4 ? 2 : 4};
  if (!fits(strategy, target)) return std::nullopt;
  return complete(strategy,
                  shape.segment_for(shape.tiles(tiling.tile_rows, tiling.tile_columns), target.multiprocessors / 2),
                  shape);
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

/// Where few rows need k cut, a group takes all the pieces if it can, which saves the launch that would join them.
Choice with_slices_if_they_pay(const Tiling& tiling, int64_t segment, const MatmulShape& shape, const Target& target) {
  constexpr int64_t most_slices = 16;
  constexpr int least_tiles = 8;
  Tiling narrow = tiling;
  narrow.tile_columns = 32;
  narrow.slices = at_most(most_slices, shape.longest_segment() / segment);
  const TiledMatmul sliced = through_registers(shape, narrow, target);
  const bool pays = narrow.slices > 1 && tiling.columns == 1 && shape.order.has_runs() &&
                    shape.depth <= shape.longest_segment() &&
                    shape.tiles(tiling.tile_rows, tiling.tile_columns) >= least_tiles;
  if (pays && fits(sliced, target)) return complete(sliced, shape.longest_segment(), shape);
  return complete(through_registers(shape, tiling, target), segment, shape);
}

}  // namespace

std::optional<Choice> choose_tiled_matmul(const MatmulShape& shape, const Target& target) {
  for (const auto choose : {choose_for_instruction, choose_for_few_rows}) {
    if (std::optional<Choice> choice = target.has_async_copies ? choose(shape, target) : std::nullopt) return choice;
  }
  // In software, an accumulator in a matrix unit's order takes four registers.
  const int most_accumulators = shape.order.unit != nullptr ? 16 : 256 / itemsize(shape.dtype);
  std::optional<std::pair<Tiling, int64_t>> best;
  double least_time = HUGE_VAL;
  for (Candidate candidate : candidates) {
    Tiling& tiling = candidate.tiling;
    while (through_registers(shape, tiling, target).shared_bytes() > target.shared_bytes) tiling.depth /= 2;
    if (tiling.threads() > target.max_group_size || tiling.rows * tiling.columns > most_accumulators) continue;
    for (int64_t segment = shape.longest_segment(); segment >= shape.shortest_segment(); segment /= 2) {
      const double time = candidate.time(shape, segment, target);
      if (time < least_time) best = {tiling, segment};
      least_time = std::min(least_time, time);
    }
  }
  if (!best) return std::nullopt;
  return with_slices_if_they_pay(best->first, best->second, shape, target);
}

}  // namespace isobit::fusion
