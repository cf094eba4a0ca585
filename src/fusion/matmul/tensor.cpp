#include "fusion/matmul/matmul.h"

// The `hopper` order on tensor cores. Panels pass through a ring of stages in shared memory: while one is multiplied,
// the one before it may still be, and the others are being filled.
namespace isobit::fusion {
namespace {

using ir::Opcode;
using ir::Panels;

/// Copies one factor's panels.
class PanelLoader {
 public:
  /// They lie `start` elements into each stage.
  PanelLoader(const ProductTile& tile, const Factor& factor, int side, int ring, int start)
      : tile_(tile), factor_(factor), ring_(ring) {
    const int threads = tile.builder.kernel().group_size;
    const auto [own_line, along] = divide(tile.builder.thread_id(tile.depth.dtype()) * Panels::piece, Panels::side);
    const Value own_place = convert(Panels::place(own_line, along), int32) + start;
    for (int line = 0; line < side; line += threads * Panels::piece / Panels::side) {
      const Value k = is_across() ? own_line + line % Panels::side : along;
      Value at_side = is_across() ? along + line / Panels::side * Panels::side : own_line + line;
      if (factor.access.aligned || !is_across()) at_side = factor.clamped(at_side, is_across() ? Panels::piece : 1);
      pieces_.push_back({at_side, k, factor.index(at_side, k), own_place + line * Panels::side});
    }
  }

  bool is_across() const { return factor_.access.step == LaneStep::across; }

  void load(Value first, Value stage_start) const {
    ir::Builder& builder = tile_.builder;
    const Value remaining = tile_.depth - first;
    const Value moved = first * factor_.depth_stride;
    for (const Piece& piece : pieces_) {
      const Value to = stage_start + piece.to;
      const Value from = piece.from + moved;
      const Value exists = piece.k < remaining;
      if (factor_.access.aligned) {
        builder.append({Opcode::copy,
                        ir::no_value,
                        {to.id(), from.id(), exists.id(), to.like(factor_.memory).id()},
                        static_cast<uint64_t>(ring_)});
        continue;
      }
      const ir::Address elements{factor_.memory, from,
                                 factor_.access.step == LaneStep::strided ? factor_.depth_stride : Value(),
                                 is_across() ? select(exists, factor_.extent - piece.side, 0) : remaining - piece.k};
      builder.store({.memory = ring_, .index = to, .hints = {.aligned = true}}, builder.load(elements, Panels::piece));
    }
  }

 private:
  struct Piece {
    Value side;
    Value k;
    Value from;
    Value to;
  };

  const ProductTile& tile_;
  const Factor& factor_;
  int ring_;
  std::vector<Piece> pieces_;
};

/// The sums cross the ring as float32, so that each thread finishes whole vectors of a row, in a loop.
void finish(const ProductTile& tile, const std::vector<ir::Variable>& sums, int ring, int lanes) {
  ir::Builder& builder = tile.builder;
  const Blocking& block = tile.blocking;
  const auto place = [&](Value row, Value column) {
    return ir::Address{
        .memory = ring, .index = (row * (block.tile_columns + Panels::piece) + column) * 2, .hints = {.aligned = true}};
  };
  const Value thread = builder.thread_id(tile.depth.dtype());
  const auto [team, member] = divide(thread, Panels::threads);
  builder.barrier();
  for (int sum = 0; sum < length(sums); sum += 2) {
    builder.store(place(team * Panels::side + Panels::row(member, sum), Panels::column(member, sum)),
                  pack(std::array{sums[sum].get(), sums[sum + 1].get()}));
  }
  builder.barrier();
  builder.for_range(thread * lanes, tile.rows * block.tile_columns, builder.kernel().group_size * lanes,
                    [&](Value element) {
                      const auto [row, column] = divide(element, block.tile_columns);
                      tile.finish(builder.load_as({float32, lanes}, place(row, column)), row, column);
                    });
}

struct TensorMatmul {
  static constexpr std::string_view name = "tensor product";
  TileGrid grid;
  int stages;

  void build(Body& body) const;
};

void TensorMatmul::build(Body& body) const {
  const ProductTile tile(body, grid, body.group());
  ir::Builder& builder = tile.builder;
  const Blocking& block = tile.blocking;

  const int ahead = stages - 2;
  const int right_start = block.tile_rows * Panels::side;
  const int stage_size = right_start + block.tile_columns * Panels::side;
  const int ring = builder.declare(
      {.space = ir::Memory::Space::shared, .dtype = tile.order.dtype, .size = stages * stage_size, .is_dynamic = true});
  const PanelLoader left(tile, tile.left, block.tile_rows, ring, 0);
  const PanelLoader right(tile, tile.right, block.tile_columns, ring, right_start);
  const auto start_of = [&](Value step) { return convert(divide(step, stages).second, int32) * stage_size; };
  const auto load = [&](Value step) {
    for (const PanelLoader* factor : {&left, &right}) factor->load(step * Panels::side, start_of(step));
    builder.append({Opcode::commit_copies});
  };

  const block::Fields zeros = tile.zeros(block.tile_columns * Panels::side / Panels::threads, 1);
  const std::vector<ir::Variable> sums(zeros.begin(), zeros.end());
  const auto with_sums = [&](std::vector<ir::Id> operands) {
    std::ranges::transform(sums, std::back_inserter(operands), &ir::Variable::id);
    return operands;
  };
  const Value own_panel = divide(builder.thread_id(int32), Panels::threads).first * Panels::elements;

  builder.for_range(0, tile.index(ahead), 1, load);
  builder.for_range(0, divide_up(tile.depth, Panels::side), 1, [&](Value step) {
    builder.append({Opcode::await_copies, ir::no_value, {}, static_cast<uint64_t>(ahead - 1)});
    builder.barrier();
    const Value start = start_of(step);
    builder.append({.op = Opcode::tensor_fma,
                    .operands = with_sums({(start + own_panel).id(), (start + right_start).id()}),
                    .immediate = static_cast<uint64_t>(ring),
                    .picks = {left.is_across(), right.is_across()}});
    load(step + ahead);
    builder.append({Opcode::await_tensor_fmas, ir::no_value, {}, 1});
  });
  builder.append({Opcode::await_copies});
  builder.append({Opcode::await_tensor_fmas, ir::no_value, with_sums({})});
  finish(tile, sums, ring, body.schedule().result_lanes);
}

}  // namespace

Choice choose_tensor_product(const ProductShape& shape) {
  // The largest tile that leaves few multiprocessors idle.
  constexpr int64_t enough_tiles = 96;
  Blocking blocking{.tile_rows = shape.rows > Panels::side ? 2 * Panels::side : Panels::side,
                    .tile_columns = 4 * Panels::side};
  const auto is_too_wide = [&] {
    return shape.tiles(blocking.tile_rows, blocking.tile_columns) < enough_tiles ||
           blocking.tile_columns >= 2 * shape.columns;
  };
  while (blocking.tile_columns > Panels::side && is_too_wide()) blocking.tile_columns /= 2;
  if (shape.tiles(blocking.tile_rows, blocking.tile_columns) < enough_tiles) blocking.tile_rows = Panels::side;
  return shape.choice<TensorMatmul>(
      {.lanes = Panels::piece, .result_lanes = 4, .group_size = blocking.tile_rows / Panels::side * Panels::threads},
      blocking, blocking.tile_rows, blocking.tile_columns, shape.longest_segment(),
      blocking.tile_columns > 2 * Panels::side ? 4 : 6);
}

}  // namespace isobit::fusion
