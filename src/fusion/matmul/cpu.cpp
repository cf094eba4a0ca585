#include "block/folds.h"
#include "block/scratch.h"
#include "fusion/matmul/matmul.h"
#include "math/number.h"

// Accumulators are vectors along the columns. With few rows, the operands are read once, where they lie. With more, a
// group packs a run of its columns, and takes each block of rows past them.
namespace isobit::fusion {
namespace {

using block::Fields;
using block::matmul_run;
using block::OperandPairs;

constexpr int line_bytes = 64;
constexpr int rows_ahead = 8;
/// Larger squares take too many shuffles.
constexpr int most_transposed_lanes = 16;

/// Reads an operand as vectors along its side.
class SideReader {
 public:
  SideReader(const MatmulTile& tile, const MatmulOperand& operand, int lanes)
      : tile_(tile), operand_(operand), lanes_(lanes) {}

  /// How many values of k it is best asked for.
  int step() const { return operand_.access.step == LaneStep::unit && lanes_ <= most_transposed_lanes ? lanes_ : 1; }

  Fields read(Value side, Value k, int count) const {
    if (count > 1 && count == step()) return transposed(side, k);
    const bool is_contiguous = operand_.is_across();
    Fields vectors(count);
    for (int j = 0; j < count; ++j) {
      const Value index = operand_.index(side, k + j);
      vectors[j] = load({operand_.memory, index, is_contiguous || lanes_ == 1 ? Value() : operand_.side_stride,
                         operand_.extent - side});
    }
    return vectors;
  }

 private:
  Value load(const ir::Address& address) const { return math::cast(tile_.builder.load(address, lanes_), tile_.dtype); }

  Fields transposed(Value side, Value k) const {
    Fields rows(lanes_);
    for (int lane = 0; lane < lanes_; ++lane)
      rows[lane] = load({operand_.memory, operand_.index(operand_.clamped(side + lane), k)});
    return block::transpose(rows);
  }

  const MatmulTile& tile_;
  const MatmulOperand& operand_;
  int lanes_;
};

/// The operands of a few rows with one vector of columns.
block::Feed thin_feed(const MatmulTile& tile, int rows, Value column, int lanes, int step) {
  return {step, [&tile, rows, column, lanes](Value k, int count) {
            const bool is_pairwise = tile.grid.is_pairwise;
            const SideReader left(tile, tile.left, is_pairwise ? lanes : 1);
            const Fields rights = SideReader(tile, tile.right, lanes).read(column, k, count);
            std::vector<OperandPairs> steps(count);
            for (int row = 0; row < rows; ++row) {
              const Fields lefts = left.read(is_pairwise ? column : tile.left.clamped(row), k, count);
              for (int j = 0; j < count; ++j) steps[j].emplace_back(lefts[j], rights[j]);
            }
            return steps;
          }};
}

/// Goes along k, for a vector of columns at a time.
struct ThinMatmul {
  static constexpr std::string_view name = "thin matmul";
  TileGrid grid;
  int rows;

  void build(Body& body) const {
    const MatmulTile tile(body, grid, body.group());
    const int lanes = body.schedule().result_lanes;
    const int step = std::max(SideReader(tile, tile.left, grid.is_pairwise ? lanes : 1).step(),
                              SideReader(tile, tile.right, lanes).step());
    const block::Scratch accumulators(tile.zeros(1, 1), int64_t{rows} * lanes);
    tile.builder.for_range(0, tile.columns, lanes, [&](Value column) {
      const Fields sums = block::sum_products(tile.order, tile.zeros(rows, lanes), tile.depth, grid.levels,
                                              thin_feed(tile, rows, column, lanes, step));
      // A loop keeps the epilogue to one copy.
      for (int row = 0; row < rows; ++row) accumulators.store(tile.index(int64_t{row} * lanes), {sums[row]});
      tile.builder.for_range(0, tile.rows, 1,
                             [&](Value row) { tile.epilogue(accumulators.load(row * lanes, lanes)[0], row, column); });
    });
  }
};

/// Goes along the columns, which are contiguous, for a few values of k at a time.
struct StreamedMatmul {
  static constexpr std::string_view name = "streamed matmul";
  static constexpr int depth = 8;
  TileGrid grid;
  int rows;
  /// The most that a tile has.
  int tile_columns;

  void build(Body& body) const {
    const MatmulTile tile(body, grid, body.group());
    ir::Builder& builder = tile.builder;
    const int lanes = body.schedule().result_lanes;
    const Fields zeros = tile.zeros(rows, lanes);
    const block::Scratch chains(zeros, tile_columns);
    const block::RunPartials partials(builder, tile.dtype, rows * tile_columns, grid.levels, true);
    const auto for_each_column = [&](const std::function<void(Value)>& visit) {
      builder.for_range(0, tile.columns, lanes, visit);
    };

    const Value runs = tile.runs();
    builder.for_range(0, runs, 1, [&](Value run) {
      const Value end = min((run + 1) * matmul_run, tile.depth);
      for_each_column([&](Value column) { chains.store(column, partials.start(run, column * rows, zeros)); });
      builder.for_range(run * matmul_run, end, depth, [&](Value k) {
        for_each_column([&](Value column) {
          const block::FieldsVariable accumulators(chains.load(column, lanes));
          block::extend_chains(tile.order, accumulators, k, min(k + depth, end),
                               thin_feed(tile, rows, column, lanes, depth));
          chains.store(column, accumulators.get());
        });
      });
      for_each_column([&](Value column) { partials.push(run, runs, column * rows, chains.load(column, lanes)); });
    });
    builder.for_range(0, tile.rows, 1, [&](Value row) {
      for_each_column(
          [&](Value column) { tile.epilogue(partials.total(column * rows + row * lanes, lanes), row, column); });
    });
  }
};

struct PackedMatmul {
  static constexpr std::string_view name = "packed matmul";
  /// The most rows of a tile.
  static constexpr int tile_rows = 240;
  TileGrid grid;
  /// The most that a tile has.
  int tile_columns;
  /// The block of accumulators that is in registers.
  int rows;
  int columns;
  /// The values of k in one trip of the inner loop. With 16 registers, two would have the compiler move them about.
  int depth;

  void build(Body& body) const;
};

class PackedBody {
 public:
  PackedBody(Body& body, const PackedMatmul& block)
      : tile_(body, block.grid, body.group()),
        builder_(body.builder()),
        block_(block),
        lanes_(body.schedule().result_lanes),
        is_turned_(tile_.left.is_across()),
        pitch_(is_turned_ ? static_cast<int>(ceil_pow2(block_.rows)) : matmul_run + lanes_),
        left_(dynamic(pitch_ * (is_turned_ ? matmul_run : block_.rows))),
        right_(dynamic(matmul_run * block_.tile_columns)),
        partials_(builder_, tile_.dtype, PackedMatmul::tile_rows * block_.tile_columns, block_.grid.levels, true) {
    if (!tile_.left.windows || !is_turned_) return;
    positions_.emplace(Fields(block_.grid.windows.axes.size() + 1, tile_.index(0)), matmul_run);
    // The rows past the tile's edge are never packed, but are multiplied.
    builder_.for_range(0, tile_.index(pitch_ * matmul_run), pitch_,
                       [&](Value place) { builder_.store({left_, place}, tile_.zeros(1, pitch_)[0]); });
  }

  void build() const {
    const Value strips = divide_up(tile_.columns, block_.columns);
    const int block_size = block_.rows * block_.columns;
    const Value runs = tile_.runs();
    builder_.for_range(0, runs, 1, [&](Value run) {
      const Value first = run * matmul_run;
      const Value count = min(tile_.depth - first, matmul_run);
      pack_right(first, count, strips);
      if (positions_) find_positions(first, count);
      builder_.for_range(0, tile_.rows, block_.rows, [&](Value row) {
        pack_left(row, first, count);
        builder_.for_range(0, strips, 1, [&](Value strip) {
          const Value place = row * block_.columns * strips + strip * block_size;
          const block::FieldsVariable accumulators(
              partials_.start(run, place, tile_.zeros(block_size / lanes_, lanes_)));
          block::extend_chains(tile_.order, accumulators, tile_.index(0), count, feed(row, strip, first));
          partials_.push(run, runs, place, accumulators.get());
        });
      });
    });

    builder_.for_range(0, tile_.rows, 1, [&](Value row) {
      const Value in_block = divide(row, block_.rows).second;
      builder_.for_range(0, tile_.columns, lanes_, [&](Value column) {
        const auto [strip, in_strip] = divide(column, block_.columns);
        const Value place = ((row - in_block) * strips + in_block) * block_.columns + strip * block_size + in_strip;
        tile_.epilogue(partials_.total(place, lanes_), row, column);
      });
    });
  }

 private:
  int dynamic(int size) const {
    return builder_.declare(
        {.space = ir::Memory::Space::local, .dtype = tile_.dtype, .size = size, .is_dynamic = true});
  }

  Value right_place(Value strip, Value k) const { return (strip * matmul_run + k) * block_.columns; }

  /// Strips of a block's width, each with k outermost.
  void pack_right(Value first, Value count, Value strips) const {
    const SideReader reader(tile_, tile_.right, lanes_);
    const auto for_each_column = [&](const std::function<void(Value)>& visit) {
      builder_.for_range(0, strips * block_.columns, lanes_, visit);
    };
    const auto move = [&](Value column, Value k, int step) {
      const auto [strip, in_strip] = divide(column, block_.columns);
      // The strips are too narrow for the hardware's prefetcher.
      if (tile_.right.is_across())
        builder_.prefetch(tile_.right.memory, tile_.right.index(column, first + k + rows_ahead));
      const Fields vectors = reader.read(column, first + k, step);
      for (int j = 0; j < step; ++j) builder_.store({right_, right_place(strip, k + j) + in_strip}, vectors[j]);
    };
    const int step = reader.step();
    const Value squares = step > 1 ? count & -step : count.like(0);
    if (step > 1) {
      for_each_column(
          [&](Value column) { builder_.for_range(0, squares, step, [&](Value k) { move(column, k, step); }); });
    }
    builder_.for_range(squares, count, 1, [&](Value k) { for_each_column([&](Value column) { move(column, k, 1); }); });
  }

  /// A block's rows, the way round that they lie in memory, at a distance that is known and suits the cache.
  void pack_left(Value row, Value first, Value count) const {
    const MatmulOperand& left = tile_.left;
    if (left.windows) return is_turned_ ? pack_taps(row, count) : pack_positions(row, first, count);
    if (is_turned_) {
      const SideReader reader(tile_, left, pitch_);
      return builder_.for_range(
          0, count, 1, [&](Value k) { builder_.store({left_, k * pitch_}, reader.read(row, first + k, 1)[0]); });
    }
    builder_.for_range(0, tile_.index(block_.rows), 1, [&](Value r) {
      builder_.for_range(0, count, lanes_, [&](Value k) {
        const ir::Address from{left.memory, left.index(left.clamped(row + r), first + k),
                               left.access.step == LaneStep::unit || lanes_ == 1 ? Value() : left.depth_stride,
                               count - k};
        builder_.store({left_, r * pitch_ + k}, math::cast(builder_.load(from, lanes_), tile_.dtype));
      });
    });
  }

  Value load_channels(ir::Address from, Value count, int lanes) const {
    from.guard = select(from.guard, count, 0);
    return math::cast(builder_.load(from, lanes), tile_.dtype);
  }

  /// The rows are positions, and k goes from tap to tap. A tap's last vector runs on into the place of the next.
  void pack_positions(Value row, Value first, Value count) const {
    const WindowReader& windows = *tile_.left.windows;
    std::vector<WindowReader::Part> positions(block_.rows);
    for (int r = 0; r < block_.rows; ++r) positions[r] = windows.row(tile_.left.clamped(row + r));
    const ir::Variable next(count.like(0));
    const auto pack_tap = [&] {
      const Value k = next.get();
      const WindowReader::Part tap = windows.along(first + k);
      const Value channels = min(tap.channels_left, count - k);
      for (int r = 0; r < block_.rows; ++r) {
        const ir::Address start = windows.address(positions[r], tap);
        builder_.for_range(0, channels, lanes_, [&](Value channel) {
          ir::Address from = start;
          from.index = from.index + channel;
          builder_.store({left_, k + channel + r * pitch_}, load_channels(from, channels - channel, lanes_));
        });
      }
      next.set(k + channels);
    };
    builder_.while_loop([&] { return next.get() < count; }, pack_tap);
  }

  /// Notes where the windows of a run lie, for all of the tile's rows.
  void find_positions(Value first, Value count) const {
    builder_.for_range(0, count, 1, [&](Value k) {
      WindowReader::Part position = tile_.left.windows->along(first + k);
      position.coordinates.push_back(position.offset);
      positions_->store(k, position.coordinates);
    });
  }

  /// The rows go from tap to tap, though mostly they are channels of one, and k goes through the positions.
  void pack_taps(Value row, Value count) const {
    const WindowReader& windows = *tile_.left.windows;
    const ir::Variable next(row.like(0));
    const auto pack_tap = [&] {
      const Value r = next.get();
      const WindowReader::Part tap = windows.row(row + r);
      const auto pack = [&](Value stored_lanes) {
        builder_.for_range(0, count, 1, [&](Value k) {
          const Fields noted = positions_->load(k, 1);
          const ir::Address from = windows.address(tap, {noted.back(), noted});
          builder_.store({left_, k * pitch_ + r, {}, stored_lanes},
                         stored_lanes.exists() ? load_channels(from, tap.channels_left, pitch_)
                                               : math::cast(builder_.load(from, pitch_), tile_.dtype));
        });
      };
      builder_.if_then((r == 0) & (tap.channels_left >= pitch_), [&] { pack({}); }, [&] { pack(pitch_ - r); });
      next.set(r + tap.channels_left);
    };
    builder_.while_loop([&] { return next.get() < min(tile_.rows - row, block_.rows); }, pack_tap);
  }

  block::Feed feed(Value row, Value strip, Value first) const {
    const int step = block_.depth;
    return {step, [=, this](Value k, int count) {
              if (count == step && !tile_.left.windows)
                prefetch_next_rows(row + block_.rows, first, strip * (matmul_run / step) + divide(k, step).first);
              std::vector<OperandPairs> steps(count);
              for (int j = 0; j < count; ++j) {
                Fields lefts(block_.rows);
                Fields rights(block_.columns / lanes_);
                for (int i = 0; i < length(rights); ++i)
                  rights[i] =
                      builder_.load({right_, right_place(strip, k) + (j * block_.columns + i * lanes_)}, lanes_);
                for (int r = 0; r < block_.rows; ++r)
                  lefts[r] = builder_.load({left_, is_turned_ ? k * pitch_ + (j * pitch_ + r) : k + (r * pitch_ + j)});
                steps[j] = block::outer(lefts, rights);
              }
              return steps;
            }};
  }

  /// One line a step, so that the loads never queue up.
  void prefetch_next_rows(Value row, Value first, Value line) const {
    const int per_line = line_bytes / itemsize(tile_.dtype);
    const auto [r, along] = divide(line, matmul_run / per_line);
    builder_.prefetch(tile_.left.memory,
                      is_turned_ ? tile_.left.index(row + block_.rows - 1, first + (line & (matmul_run - 1)))
                                 : tile_.left.index(row + r, first + along * per_line));
  }

  MatmulTile tile_;
  ir::Builder& builder_;
  const PackedMatmul& block_;
  int lanes_;
  /// The packed rows have k outermost.
  bool is_turned_;
  int pitch_;
  int left_;
  int right_;
  block::RunPartials partials_;
  /// For windows whose k counts positions: the coordinates of each in a run, and then its offset.
  std::optional<block::Scratch> positions_;
};

void PackedMatmul::build(Body& body) const { PackedBody(body, *this).build(); }

/// Enough to keep every core busy to the end.
constexpr int64_t many_groups = 64;
/// The multiplications that are worth handing to another core.
constexpr int64_t least_work = 1 << 16;

/// Cuts k until there are `wanted` groups, as long as each still has much to do.
int64_t segment_for(const MatmulShape& shape, int64_t tile_rows, int64_t tile_columns, int64_t wanted = 8) {
  const int64_t work = shape.batches * shape.row_class() * shape.columns * shape.depth;
  return shape.segment_for(shape.tiles(tile_rows, tile_columns), std::min(wanted, work / least_work));
}

Choice choose_thin(const MatmulShape& shape, int lanes) {
  lanes = std::min(lanes, most_transposed_lanes);
  const int rows = shape.is_pairwise ? 1 : static_cast<int>(shape.row_class());
  const int64_t tile_columns = round_up(ceil_div(least_work, shape.depth), lanes);
  Choice choice{.schedule = {.result_lanes = lanes}};
  const Cut cut{.rows = rows, .columns = tile_columns, .segment = segment_for(shape, rows, tile_columns)};
  choice.strategy = ThinMatmul{.grid = shape.cut(choice, cut), .rows = rows};
  return choice;
}

Choice choose_streamed(const MatmulShape& shape, int lanes) {
  const int rows = static_cast<int>(shape.row_class());
  const int widest = block::page_bytes / itemsize(shape.dtype);
  // Narrow strips stream badly, so k is cut first.
  const int64_t groups = 2 * many_groups;
  const int64_t segment = segment_for(shape, rows, widest, groups);
  const int64_t across =
      std::max(ceil_div(groups, shape.batches * ceil_div(shape.depth, segment)), ceil_div(shape.columns, widest));
  const int64_t width = std::max(ceil_div(shape.columns, across), least_work / 2 / std::min(segment, shape.depth));
  Choice choice{.schedule = {.result_lanes = lanes}};
  const Cut cut{.rows = rows, .columns = std::min<int64_t>(round_up(width, lanes), widest), .segment = segment};
  choice.strategy = StreamedMatmul{.grid = shape.cut(choice, cut), .rows = rows, .tile_columns = widest};
  return choice;
}

Choice choose_packed(const MatmulShape& shape, int lanes, const Target& target) {
  // The accumulators of a block leave a few registers for the operands. A matrix unit's order needs three for each.
  const bool has_32_registers = target.vector_bytes == 64;
  const int rows = shape.order.unit != nullptr ? at_most(4, shape.row_class()) : has_32_registers ? 8 : 6;
  // The wider block is a little faster, unless much of its last strip would be empty.
  const bool fills_three = 10 * round_up(shape.columns, 3 * lanes) <= 11 * round_up(shape.columns, 2 * lanes);
  const int columns = (has_32_registers && shape.order.unit == nullptr && fills_three ? 3 : 2) * lanes;
  const auto widest = static_cast<int>(round_up(512 / itemsize(shape.dtype), columns));
  const int64_t down = ceil_div(shape.rows, PackedMatmul::tile_rows);
  // Each group packs its rows again, so there are no more than the cores need.
  const int64_t across = ceil_div(std::min<int64_t>(many_groups, 4 * target.cores), shape.batches * down);
  Choice choice{.schedule = {.result_lanes = lanes}};
  const Cut cut{.rows = round_up(ceil_div(shape.rows, down), rows),
                .columns = std::min<int64_t>(round_up(ceil_div(shape.columns, across), columns), widest),
                .segment = segment_for(shape, PackedMatmul::tile_rows, columns),
                .band = usual_band};
  choice.strategy = PackedMatmul{.grid = shape.cut(choice, cut),
                                 .tile_columns = widest,
                                 .rows = rows,
                                 .columns = columns,
                                 .depth = has_32_registers ? 2 : 1};
  return choice;
}

}  // namespace

Choice choose_cpu_matmul(const MatmulShape& shape, const Target& target) {
  constexpr int64_t most_thin_rows = 4;
  const int lanes = at_most(register_lanes(shape.problem.terms, target), ceil_pow2(shape.columns));
  // A matrix unit's order reads each operand twice.
  if (!shape.is_pairwise &&
      (shape.rows > most_thin_rows || shape.order.unit != nullptr || shape.problem.windows != nullptr))
    return choose_packed(shape, lanes, target);
  const bool streams = !shape.is_pairwise && shape.is_across(1) && shape.columns > lanes;
  return streams ? choose_streamed(shape, lanes) : choose_thin(shape, lanes);
}

}  // namespace isobit::fusion
