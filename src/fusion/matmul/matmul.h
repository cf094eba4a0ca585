#pragma once

#include "block/pipeline.h"
#include "fusion/body.h"

// What matmul's strategies share. Its rows and columns are the last two kept axes, and the left operand has no columns.
namespace isobit::fusion {

/// What a strategy asks for: a group for each tile of the result and each segment of k.
struct Cut {
  int64_t rows;
  int64_t columns;
  int64_t segment;
  /// Tiles are taken down bands of rows, so that those in flight share both operands in the cache.
  bool in_bands = false;
  /// The parts of a group that each take the whole tile, for a piece of its segment.
  int slices = 1;
};

/// A Cut as its kernel sees it.
struct TileGrid {
  ir::Argument segment_size;
  ir::Argument tile_rows;
  ir::Argument tile_columns;
  bool in_bands;
  int slices;
  /// See block::RunPartials.
  int levels;
  /// The left operand has columns after all, as in `vecdot`. A tile then has one row.
  bool is_pairwise;
};

/// Rearranges a problem whose axes are merged, so that it has rows and columns.
Choice choose_matmul(Problem& problem, const Target& target);

/// A matmul that has been arranged.
struct MatmulShape {
  explicit MatmulShape(const Problem& of);

  const Problem& problem;
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  /// The dtype of the accumulators.
  DType dtype;
  block::MatmulOrder order;
  bool is_pairwise;

  /// How an operand lies. It is aligned if `lanes` of its contiguous axis always start at a multiple, and are whole.
  LaneAccess access(int operand, int lanes) const;
  /// Choices use this in place of the rows, so that one kernel serves all row counts up to a power of two.
  int64_t row_class() const { return ceil_pow2(rows); }
  int64_t tiles(int64_t tile_rows, int64_t tile_columns) const {
    return batches * ceil_div(row_class(), tile_rows) * ceil_div(columns, tile_columns);
  }
  /// The longest and the shortest segment of k that a launch may take.
  int64_t longest_segment() const;
  int64_t shortest_segment() const { return order.unit != nullptr ? longest_segment() : block::matmul_run; }
  /// The longest segment that cuts `pieces` of work into at least `wanted`.
  int64_t segment_for(int64_t pieces, int64_t wanted) const;

  /// Completes a choice whose schedule has its lanes and its group size.
  TileGrid cut(Choice& choice, Cut how) const;
};

Choice choose_cpu_matmul(const MatmulShape& shape, const Target& target);
Choice choose_gpu_matmul(const MatmulShape& shape, const Target& target);
Choice choose_tensor_matmul(const MatmulShape& shape, const mma::Instruction& instruction, const Target& target);

/// One operand, as a tile sees it. Its side is the tile's rows or its columns.
struct MatmulOperand {
  int memory;
  LaneAccess access;
  Value origin;
  Value side_stride;
  Value depth_stride;
  /// From the tile's start to the matrix's edge.
  Value extent;

  bool is_across() const { return access.step == LaneStep::across; }
  Value index(ir::Input side, ir::Input k) const { return origin + side * side_stride + k * depth_stride; }
  /// Past the edge, accumulators are computed from any elements, and dropped.
  Value clamped(ir::Input side, int lanes = 1) const { return min(side, extent - lanes); }
};

/// One tile and one segment of k, in the kernel being built. Rows, columns and k count from their starts.
class MatmulTile {
 public:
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
  Value runs() const { return divide_up(longest, block::matmul_run); }
  /// Loads `lanes` neighbours at a time. Past the segment's end they are zeros, which change no accumulator.
  block::Loader loader(const MatmulOperand& operand, int lanes, const block::SharedLayout& layout) const;
  /// Computes and stores what follows from a vector of accumulators, as far as it lies within the tile.
  void epilogue(Value accumulators, Value row, Value column) const;

 private:
  MatmulOperand operand(int number, bool has_columns) const;

  Body& body_;
  std::vector<Value> at_;
  Value segment_;
};

}  // namespace isobit::fusion
