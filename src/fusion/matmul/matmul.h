#pragma once

#include "block/pipeline.h"
#include "fusion/matmul/window_reader.h"

// What matmul's strategies share. Its rows and columns are the last two kept axes, and the left operand has no columns.
namespace isobit::fusion {

inline const Term& matmul_of(const Terms& terms) { return terms[2]; }
inline const Term& operand_of(const Terms& terms, int number) { return terms[matmul_of(terms).operands[number]]; }
inline block::MatmulOrder order_of(const Terms& terms) {
  const mma::Order* unit = matmul_of(terms).order;
  return {unit != nullptr ? terms[0].dtype : matmul_of(terms).dtype, unit};
}

/// What a strategy asks for: a group for each tile of the result and each segment of k.
struct Cut {
  int64_t rows;
  int64_t columns;
  int64_t segment;
  /// Tiles are taken down bands of this many, so that those in flight share both operands in the cache.
  int band = 1;
  /// The parts of a group that each take the whole tile, for a piece of its segment.
  int slices = 1;
  /// The groups of a cluster take this many tiles down, and this many across.
  std::array<int, 2> cluster{1, 1};
};
inline constexpr int usual_band = 8;

/// A Cut as its kernel sees it.
struct TileGrid {
  ir::Argument segment_size;
  ir::Argument tile_rows;
  ir::Argument tile_columns;
  int band;
  int slices;
  std::array<int, 2> cluster;
  /// See block::RunPartials.
  int levels;
  /// The left operand has columns after all, as in `vecdot`. A tile then has one row.
  bool is_pairwise;
  /// See Grouping.
  Grouping::Axis grouped = Grouping::Axis::none;
  int offsets = -1;
  ir::Argument group_count{};
  WindowArguments windows{};
};

/// Rearranges a problem whose axes are merged, so that it has rows and columns. If an operand is worth copying to where
/// it is aligned, it returns the problems that do so first.
std::vector<Problem> prepare_matmul(Problem& problem, runtime::Plan& plan);
/// For the bulk strategy. If the epilogue would hold the products up, this takes it off and returns it as a map.
std::optional<Problem> split_off_epilogue(Problem& problem, runtime::Plan& plan);
Choice choose_matmul(const Problem& problem, const Target& target);

/// A matmul that has been arranged.
struct MatmulShape {
  explicit MatmulShape(const Problem& of);

  const Problem& problem;
  /// Groups of rows count as batches, of their mean size.
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  /// The dtype of the accumulators.
  DType dtype;
  block::MatmulOrder order;
  bool is_pairwise;

  const Port& port(int operand) const;
  DType stored_dtype(int operand) const;
  /// The elements in a GPU's widest access to the right operand.
  int operand_lanes() const { return 16 / std::max(itemsize(stored_dtype(1)), 2); }
  /// How an operand lies. It is aligned if `lanes` of its contiguous axis always start at a multiple, and are whole.
  LaneAccess access(int operand, int lanes) const;
  bool is_across(int operand) const { return access(operand, 1).step == LaneStep::across; }
  /// Choices use this in place of the rows, so that one kernel serves all row counts up to a power of two.
  int64_t row_class() const { return ceil_pow2(rows); }
  int64_t tiles(int64_t tile_rows, int64_t tile_columns) const {
    return batches * ceil_div(row_class(), tile_rows) * ceil_div(columns, tile_columns);
  }
  /// Like `tiles`, but each of the longest segments counts.
  int64_t pieces(int64_t tile_rows, int64_t tile_columns) const {
    return tiles(tile_rows, tile_columns) * ceil_div(depth, longest_segment());
  }
  /// The longest and the shortest segment of k that a launch may take.
  int64_t longest_segment() const;
  int64_t shortest_segment() const;
  /// The longest segment that cuts `pieces` of work into at least `wanted`.
  int64_t segment_for(int64_t pieces, int64_t wanted) const;

  /// Completes a choice whose schedule has its lanes and its group size.
  TileGrid cut(Choice& choice, Cut how) const;
};

Choice choose_cpu_matmul(const MatmulShape& shape, const Target& target);
Choice choose_gpu_matmul(const MatmulShape& shape, const Target& target);
/// This one needs windows.
Choice choose_depthwise_matmul(const MatmulShape& shape, const Target& target);
/// Nothing if the target's groups are too small.
std::optional<Choice> choose_tiled_matmul(const MatmulShape& shape, const Target& target);
Choice choose_tensor_matmul(const MatmulShape& shape, const mma::Instruction& instruction, const Target& target);
/// This one needs operands that bulk copies can read.
Choice choose_bulk_matmul(const MatmulShape& shape, const mma::Instruction& instruction, const Target& target);
bool can_copy_in_bulk(const MatmulShape& shape, int operand);

/// One operand, as a tile sees it. Its side is the tile's rows or its columns.
struct MatmulOperand {
  int memory;
  LaneAccess access;
  Value origin;
  Value side_stride;
  Value depth_stride;
  /// From the tile's start to the matrix's edge.
  Value extent;
  /// Where the tile starts along the side, and along each of the axes before the rows.
  Value start;
  std::vector<Value> batch;
  /// Where the segment starts along k.
  Value first_k;
  /// If it is there, it takes the place of `index`.
  std::optional<WindowReader> windows{};

  bool is_across() const { return access.step == LaneStep::across; }
  Value index(ir::Input side, ir::Input k) const { return origin + side * side_stride + k * depth_stride; }
  /// Past the edge, accumulators are computed from any elements, and dropped.
  Value clamped(ir::Input side, int lanes = 1) const { return min(side, extent - lanes); }
};

/// One tile and one segment of k, in the kernel being built. Rows, columns and k count from their starts.
class MatmulTile {
 public:
  /// `number` counts the clusters' shares, if there are clusters.
  MatmulTile(Body& body, const TileGrid& grid, Value number);

  ir::Builder& builder;
  const TileGrid& grid;
  const DType dtype;
  const block::MatmulOrder order;
  Value rows;
  Value columns;
  /// This thread's slice, and its place there.
  Value slice;
  Value member;
  /// The depth of that slice, which may lie past the end, and the depth of the first slice.
  Value depth;
  Value longest;
  MatmulOperand left;
  MatmulOperand right;

  Value index(int64_t constant) const { return body_.index(constant); }
  block::Fields zeros(int count, int lanes) const {
    block::Fields all(count, builder.constant({dtype, lanes}, 0));
    return all;
  }
  Value runs() const { return max(divide_up(longest, block::matmul_run), 1); }
  /// Loads `lanes` neighbours at a time. Past the segment's end they are zeros, which change no accumulator.
  block::Loader loader(const MatmulOperand& operand, int lanes, const block::SharedLayout& layout, bool may_copy) const;
  /// Where a vector of results lies, with a guard for the edges of the tile.
  Site site(Value row, Value column) const;
  /// Computes and stores what follows from a vector of accumulators, as far as it lies within the tile.
  void epilogue(Value accumulators, Value row, Value column) const;

 private:
  /// One group's stretch of the grouped axis.
  struct Stretch {
    Value group;
    Value start;
    Value end;
  };

  Stretch stretch(Value group, Value size) const;
  Stretch find_rows(Value slot, Value height, Value size) const;
  MatmulOperand operand(int number, bool has_columns, Value group) const;

  Body& body_;
  std::vector<Value> at_;
  Value segment_;
};

/// Takes a tile's accumulators through shared memory, so that each thread runs the epilogue on whole vectors, in a
/// loop. If the epilogue rounds them to 16 bits before it has done much, that happens first, which halves the traffic.
class StagedEpilogue {
 public:
  /// `memory` has 16-bit elements, and grows as needed.
  StagedEpilogue(Body& body, int memory, int tile_rows, int tile_columns);

  static int bytes(const Terms& terms, int tile_rows, int tile_columns);
  static int result_lanes(const Problem& problem);

  /// Asks for what `stage` will load, such as a bias. The multiplying would otherwise stand still for it.
  void prefetch(const MatmulTile& tile) const;
  /// The accumulators come in pairs of neighbouring columns.
  void stage(const MatmulTile& tile, const block::Placement& placement, const block::Fields& accumulators) const;
  /// The calling thread is number `member` of the `threads` that do this.
  void finish(const MatmulTile& tile, Value member, int threads) const;

 private:
  /// It makes neighbouring rows start in different banks.
  static constexpr int padding = 8;

  auto place(auto row, auto column) const {
    return (row * (tile_columns_ + padding) + column) * (itemsize(body_.terms()[term_].dtype) / 2);
  }
  ir::Address address(Value row, Value column, Value guard = {}) const;

  Body& body_;
  int memory_;
  int tile_rows_;
  int tile_columns_;
  /// The term whose values are staged.
  int term_;
};

}  // namespace isobit::fusion
