#include <cmath>

#include "block/folds.h"
#include "block/group.h"
#include "fusion/matmul/matmul.h"
#include "math/cast.h"

// A group takes a tile through shared memory, a few values of k at a time, and loads the next into registers while it
// multiplies. Where no factor is used twice, a thread takes one sum and reads for itself.
namespace isobit::fusion {
namespace {

using block::Factors;
using block::Fields;
using block::product_run;

constexpr int access_bytes = 16;

/// The lanes of one access to shared memory, out of a thread's `count` rows or columns.
int block_lanes(int count, DType dtype) { return std::min(count, access_bytes / itemsize(dtype)); }

/// One factor's part of a tile, twice over in shared memory, with k outermost.
class Staged {
 public:
  /// Each thread multiplies by `own` of the `side` elements.
  Staged(const ProductTile& tile, const Factor& factor, int side, int own, int lanes)
      : tile_(tile),
        builder_(tile.builder),
        factor_(factor),
        side_(side),
        own_(own),
        is_across_(factor.access.step == LaneStep::across),
        lanes_(factor.access.aligned && (!is_across_ || side >= lanes) ? lanes : 1),
        // Threads that store along k then meet different banks.
        pitch_(side + (is_across_ || side == 1 ? 0 : block_lanes(own, tile.dtype))),
        memory_(builder_.declare({.space = ir::Memory::Space::shared,
                                  .dtype = tile.dtype,
                                  .size = 2 * half() * tile.blocking.slices,
                                  .is_dynamic = tile.blocking.is_dynamic})) {
    const int threads = builder_.kernel().group_size / tile.blocking.slices;
    const int elements = side * tile.blocking.depth;
    if (elements < threads * lanes_) takes_part_ = tile.member < elements / lanes_;
    const int along = is_across_ ? side : tile.blocking.depth;
    const auto [line, start] = divide(tile.member * lanes_, along);
    for (int first = 0; first < elements; first += threads * lanes_) {
      // One load of all the threads makes whole lines, or a line is whole loads.
      const Value outer = line + first / along;
      const Value inner = start + first % along;
      const Value at_side = is_across_ ? inner : outer;
      const Value k = is_across_ ? outer : inner;
      pieces_.push_back({k, factor.index(factor.clamped(at_side, is_across_ ? lanes_ : 1), k), k * pitch_ + at_side});
    }
  }

  /// Past the segment's end, the factors are zeros, which change no sum.
  Fields load(Value first) const {
    Fields loaded;
    const Value remaining = tile_.depth - first;
    const Value moved = first * factor_.depth_stride;
    for (const Piece& piece : pieces_) {
      loaded.push_back(builder_.load({.memory = factor_.memory,
                                      .index = piece.from + moved,
                                      .guard = block::both(takes_part_, piece.k < remaining),
                                      .hints = {.aligned = true}},
                                     lanes_));
    }
    return loaded;
  }

  void store(const Fields& loaded, Value turn) const {
    const int together = is_across_ ? lanes_ : 1;
    for (int i = 0; i < length(pieces_); ++i) {
      const Value values = math::cast(loaded[i], tile_.dtype);
      const Value place = pieces_[i].to + start_of(turn);
      for (int lane = 0; lane < lanes_; lane += together) {
        builder_.store({memory_, place + lane * pitch_, {}, takes_part_, {.aligned = true}},
                       is_across_ ? values : extract(values, lane));
      }
    }
  }

  /// Where vector number `vector` of a thread's own elements starts. Neighbouring threads have neighbouring vectors.
  Value side_of(Value thread, ir::Input vector) const {
    return (thread + vector * thread.like(side_ / own_)) * own_lanes();
  }
  int own_lanes() const { return block_lanes(own_, tile_.dtype); }

  Fields read(Value turn, Value thread, Value k, int ahead) const {
    const Value first = start_of(turn) + k * pitch_ + thread * own_lanes();
    Fields vectors(own_ / own_lanes());
    for (int i = 0; i < length(vectors); ++i) {
      const int further = ahead * pitch_ + i * (side_ / own_) * own_lanes();
      vectors[i] =
          builder_.load({.memory = memory_, .index = first + further, .hints = {.aligned = true}}, own_lanes());
    }
    return vectors;
  }

 private:
  struct Piece {
    Value k;
    Value from;
    Value to;
  };

  int half() const { return pitch_ * tile_.blocking.depth; }
  Value start_of(Value turn) const { return (tile_.slice * 2 + turn) * half(); }

  const ProductTile& tile_;
  ir::Builder& builder_;
  const Factor& factor_;
  int side_;
  int own_;
  bool is_across_;
  int lanes_;
  int pitch_;
  int memory_;
  Value takes_part_;
  std::vector<Piece> pieces_;
};

/// A thread's place among the blocks of a tile. A warp that is 4 by 8 reads the least shared memory.
std::pair<Value, Value> place_of(Value thread, int down, int across) {
  if (down % 4 != 0 || across % 8 != 0) return divide(thread, across);
  const auto [warp_row, warp_column] = divide(thread >> 5, across / 8);
  return {warp_row * 4 + ((thread >> 3) & 3), warp_column * 8 + (thread & 7)};
}

/// The tree over the slices, whose threads have a column each.
void join_slices(const ProductTile& tile, const block::RunTotals& totals,
                 const std::function<void(Value row, Value total)>& finish) {
  ir::Builder& builder = tile.builder;
  const Blocking& block = tile.blocking;
  const int memory = builder.declare({.space = ir::Memory::Space::shared,
                                      .dtype = tile.dtype,
                                      .size = block.slices * block.rows * block.tile_columns,
                                      .is_dynamic = block.is_dynamic});
  const auto place = [&](Value row, ir::Input slice) {
    return ir::Address{memory, (row * block.slices + slice) * block.tile_columns + tile.member};
  };
  builder.for_range(0, tile.rows, 1, [&](Value row) { builder.store(place(row, tile.slice), totals.total(row, 1)); });
  builder.barrier();
  builder.for_range(tile.slice, tile.rows, block.slices, [&](Value row) {
    Fields level(block.slices);
    for (int slice = 0; slice < block.slices; ++slice) level[slice] = builder.load(place(row, slice));
    while (level.size() > 1) level = block::pair_up(level, ir::operator+);
    finish(row, level[0]);
  });
}

struct TiledMatmul {
  static constexpr std::string_view name = "tiled product";
  TileGrid grid;

  void build(Body& body) const;
};

void TiledMatmul::build(Body& body) const {
  const ProductTile tile(body, grid, body.group());
  ir::Builder& builder = tile.builder;
  const Blocking& block = tile.blocking;
  const Staged left(tile, tile.left, block.tile_rows, block.rows, body.schedule().lanes);
  const Staged right(tile, tile.right, block.tile_columns, block.columns, body.schedule().lanes);
  const auto place = place_of(tile.member, block.tile_rows / block.rows, block.tile_columns / block.columns);
  const int lanes = right.own_lanes();
  const int vectors = block.columns / lanes;
  const block::RunTotals totals(builder, tile.dtype, block.rows * block.columns, block.levels);
  const Value zero = tile.index(0);

  const block::FieldsVariable next_left(left.load(zero));
  const block::FieldsVariable next_right(right.load(zero));
  // A compiler would put a load off until shortly before its use, but it moves none past a barrier.
  const auto stage = [&](Value first) {
    const Value turn = divide(first, block.depth).first & 1;
    left.store(next_left.get(), turn);
    right.store(next_right.get(), turn);
    next_left.set(left.load(first + block.depth));
    next_right.set(right.load(first + block.depth));
    builder.barrier();
  };
  const auto multiply = [&](const block::FieldsVariable& sums, Value first) {
    const Value turn = divide(first, block.depth).first & 1;
    const auto fetch = [&](Value k, int count) {
      std::vector<Factors> steps(count);
      for (int j = 0; j < count; ++j) {
        Fields lefts;
        for (const Value vector : left.read(turn, place.first, k, j)) {
          for (int lane = 0; lane < vector.lanes(); ++lane) lefts.push_back(extract(vector, lane));
        }
        steps[j] = block::outer(lefts, right.read(turn, place.second, k, j));
      }
      return steps;
    };
    block::extend_chains(tile.order, sums, zero, tile.index(block.depth), {block.depth, fetch});
  };

  stage(zero);
  const Value runs = tile.runs();
  builder.for_range(0, runs, 1, [&](Value run) {
    const block::FieldsVariable sums(totals.start(run, zero, tile.zeros(block.rows * vectors, lanes)));
    builder.for_range(run * product_run, min((run + 1) * product_run, tile.longest), block.depth, [&](Value first) {
      multiply(sums, first);
      stage(first + block.depth);
    });
    totals.push(run, runs, zero, sums.get());
  });

  const Value count = tile.index(int64_t{block.rows} * vectors);
  const auto finish = [&](Value number, Value total) {
    const auto [row, column_vector] = divide(number, vectors);
    const auto [row_vector, row_lane] = divide(row, left.own_lanes());
    tile.finish(total, left.side_of(place.first, row_vector) + row_lane, right.side_of(place.second, column_vector));
  };
  if (block.slices > 1) return join_slices(tile, totals, finish);
  builder.for_range(0, count, 1, [&](Value number) { finish(number, totals.total(number * lanes, lanes)); });
}

struct DirectMatmul {
  static constexpr std::string_view name = "direct product";
  TileGrid grid;

  void build(Body& body) const;
};

void DirectMatmul::build(Body& body) const {
  body.builder().leave_room_for(4);
  const Value number = block::thread_iterations(body.builder(), 1, body.schedule().index_dtype)[0];
  body.builder().if_then(number < body.index(grid.count), [&] {
    const ProductTile tile(body, grid, number);
    const auto read = [&](const Factor& factor, Value k, int count) {
      const bool is_wide = factor.access.step == LaneStep::unit && factor.access.aligned && count > 1;
      const int lanes = is_wide ? body.schedule().lanes : 1;
      Fields values;
      for (int j = 0; j < count; j += lanes) {
        const ir::Address from{.memory = factor.memory, .index = factor.index(0, k + j), .hints = {.aligned = true}};
        const Value vector = math::cast(tile.builder.load(from, lanes), tile.dtype);
        for (int lane = 0; lane < lanes; ++lane) values.push_back(extract(vector, lane));
      }
      return values;
    };
    const auto fetch = [&](Value k, int count) {
      const Fields lefts = read(tile.left, k, count);
      std::vector<Factors> steps(count);
      std::ranges::transform(lefts, read(tile.right, k, count), steps.begin(),
                             [](Value a, Value b) { return Factors{{a, b}}; });
      return steps;
    };
    const Fields sums = block::sum_products(tile.order, tile.zeros(1, 1), tile.depth, tile.blocking.levels,
                                            {tile.blocking.depth, fetch});
    tile.finish(sums[0], tile.index(0), tile.index(0));
  });
}

/// What the choices are tuned for.
constexpr int64_t multiprocessors = 132;

struct Tiling {
  Blocking blocking;
  /// The share of a multiprocessor's multiplications that it reaches.
  double efficiency;

  int threads() const {
    return blocking.slices * blocking.tile_rows / blocking.rows * blocking.tile_columns / blocking.columns;
  }
  int shared_bytes(DType dtype) const {
    const int staged = 2 * blocking.depth *
                       (blocking.tile_rows + blocking.tile_columns + block_lanes(blocking.rows, dtype) +
                        block_lanes(blocking.columns, dtype));
    return blocking.slices * (staged + (blocking.slices > 1 ? blocking.rows * blocking.tile_columns : 0)) *
           itemsize(dtype);
  }

  /// In cycles.
  double time(const ProductShape& shape, int64_t segment) const {
    constexpr double lanes = 128;
    constexpr double load_latency = 600;
    constexpr double launch = 5000;
    constexpr double totals_per_cycle = 200;
    const int64_t segments = ceil_div(shape.depth, segment);
    const int64_t tile_count = shape.tiles(blocking.tile_rows, blocking.tile_columns);
    const auto depth = static_cast<double>(std::min(segment, shape.depth));
    const auto turns = static_cast<double>(ceil_div(tile_count * segments, multiprocessors));
    // It takes some warps to hide each other's waits.
    const double crowding = 1 + 0.4 * 128 / (turns * threads());
    const double area = blocking.tile_rows * blocking.tile_columns;
    const double joining = launch + static_cast<double>(tile_count * segments) * area / totals_per_cycle;
    return std::hypot(crowding * turns * area * depth / (lanes * efficiency), depth / blocking.depth * load_latency) +
           (segments > 1 ? joining : 0);
  }
};

// clang-format off
constexpr auto tilings = std::to_array<Tiling>({
  {{1, 64, 1, 1, 32}, 0.03},
  {{4, 64, 4, 1, 32}, 0.12},
  {{16, 64, 4, 2, 32}, 0.35},
  {{32, 64, 4, 4, 16}, 0.5},
  {{64, 64, 8, 4, 16}, 0.62},
  {{128, 64, 8, 8, 16}, 0.68},
});
// clang-format on

/// The values of k in one access to global memory.
int factor_lanes(const ProductShape& shape) {
  const Terms& terms = shape.problem.terms;
  return access_bytes / std::max({itemsize(terms[0].dtype), itemsize(terms[1].dtype), 2});
}

/// Where few rows need k cut, a group takes all the pieces if it can, which saves the launch that would join them.
std::optional<Tiling> sliced(const Tiling& whole, int64_t segment, const ProductShape& shape, const Target& target) {
  constexpr int64_t most_slices = 16;
  constexpr int least_tiles = 8;
  Tiling tiling = whole;
  tiling.blocking.tile_columns = 32;
  tiling.blocking.slices = at_most(most_slices, shape.longest_segment() / segment);
  const bool pays = whole.blocking.columns == 1 && shape.order.has_runs() && shape.depth <= shape.longest_segment() &&
                    shape.tiles(whole.blocking.tile_rows, whole.blocking.tile_columns) >= least_tiles;
  const bool fits =
      tiling.threads() <= target.max_group_size && tiling.shared_bytes(shape.dtype) <= target.shared_bytes;
  return pays && fits && tiling.blocking.slices > 1 ? std::optional(tiling) : std::nullopt;
}

Choice choose_direct(const ProductShape& shape, const Target& target) {
  const int threads = at_most(128, target.max_group_size);
  const Schedule schedule{.lanes = factor_lanes(shape), .group_size = threads};
  Choice choice = shape.choice<DirectMatmul>(schedule, {.depth = 32}, 1, 1,
                                             shape.segment_for(shape.tiles(1, 1), 1024 * multiprocessors));
  choice.groups = ceil_div(choice.groups, threads);
  return choice;
}

}  // namespace

Choice choose_gpu_product(const ProductShape& shape, const Target& target) {
  constexpr int64_t tiny_matrix = 64;
  if (shape.is_pairwise || shape.row_class() * shape.columns <= tiny_matrix) return choose_direct(shape, target);
  if (shape.order.unit != nullptr && target.has_tensor_cores && target.max_group_size >= 2 * ir::Panels::threads)
    return choose_tensor_product(shape);

  // A sum in the `hopper` order takes four registers.
  const int most_sums = shape.order.unit != nullptr ? 16 : 256 / itemsize(shape.dtype);
  std::optional<std::pair<Tiling, int64_t>> best;
  for (Tiling tiling : tilings) {
    while (tiling.shared_bytes(shape.dtype) > target.shared_bytes) tiling.blocking.depth /= 2;
    if (tiling.threads() > target.max_group_size || tiling.blocking.rows * tiling.blocking.columns > most_sums)
      continue;
    for (int64_t segment = shape.longest_segment(); segment >= shape.shortest_segment(); segment /= 2) {
      if (!best || tiling.time(shape, segment) < best->first.time(shape, best->second)) best = {tiling, segment};
    }
  }
  if (!best) return choose_direct(shape, target);
  auto& [tiling, segment] = *best;
  if (const std::optional<Tiling> in_slices = sliced(tiling, segment, shape, target))
    best = {*in_slices, shape.longest_segment()};
  tiling.blocking.is_dynamic = tiling.shared_bytes(shape.dtype) > plain_shared_bytes;
  return shape.choice<TiledMatmul>({.lanes = factor_lanes(shape),
                                    .result_lanes = block_lanes(tiling.blocking.columns, shape.dtype),
                                    .group_size = tiling.threads()},
                                   tiling.blocking, tiling.blocking.tile_rows, tiling.blocking.tile_columns, segment);
}

}  // namespace isobit::fusion
