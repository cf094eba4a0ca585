#pragma once

#include "block/chains.h"
#include "fusion/body.h"

// What the strategies for a matrix product share.
namespace isobit::fusion {

/// How a product is cut. Its rows and columns are the last two kept axes, and the first factor has no columns.
struct Blocking {
  /// Of a group's tile; on a CPU, at most.
  int tile_rows = 1;
  int tile_columns = 1;
  /// Of the block of sums that a thread has in registers.
  int rows = 1;
  int columns = 1;
  /// The values of k that are loaded at once.
  int depth = 1;
  /// The parts of a group that each take the whole tile, for a piece of its segment.
  int slices = 1;
  /// See block::RunTotals.
  int levels = 0;
  /// The first factor has columns after all, as in `vecdot`. A tile then has one row.
  bool is_pairwise = false;
  bool is_dynamic = false;
};

/// How the launch is cut into tiles and segments of k.
struct TileGrid {
  Blocking blocking;
  ir::Argument segment_size;
  ir::Argument tile_rows;
  ir::Argument tile_columns;
  ir::Argument count;
};

/// Rearranges a problem whose axes are merged, so that it has rows and columns; see Blocking.
Choice choose_product(Problem& problem, const Target& target);

/// A product that has been arranged.
struct ProductShape {
  explicit ProductShape(const Problem& of);

  const Problem& problem;
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  /// The sums'.
  DType dtype;
  block::ProductOrder order;
  bool is_pairwise;

  /// How a factor lies. It is aligned if `lanes` of its contiguous axis always start at a multiple, and are whole.
  LaneAccess access(int factor, int lanes) const;
  /// What choices go by, so that one kernel serves all row counts up to a power of two.
  int64_t row_class() const { return ceil_pow2(rows); }
  int64_t tiles(int64_t tile_rows, int64_t tile_columns) const {
    return batches * ceil_div(row_class(), tile_rows) * ceil_div(columns, tile_columns);
  }
  /// The longest and the shortest segment of k that a launch may take.
  int64_t longest_segment() const;
  int64_t shortest_segment() const { return order.unit != nullptr ? longest_segment() : block::product_run; }
  /// The longest that makes `wanted` pieces of work out of `pieces`.
  int64_t segment_for(int64_t pieces, int64_t wanted) const;

  /// Completes a schedule that has its strategy, lanes, group size and blocking. The launch has a group for each tile
  /// and segment.
  template <class Parameters>
  Choice choice(Schedule schedule, Blocking blocking, int64_t tile_rows, int64_t tile_columns, int64_t segment,
                auto... own) const {
    Choice made{.schedule = std::move(schedule), .segment_size = segment};
    made.strategy = Parameters{complete(made, blocking, tile_rows, tile_columns), own...};
    return made;
  }
  TileGrid complete(Choice& choice, Blocking blocking, int64_t tile_rows, int64_t tile_columns) const;
};

Choice choose_cpu_product(const ProductShape& shape, const Target& target);
Choice choose_gpu_product(const ProductShape& shape, const Target& target);
Choice choose_tensor_product(const ProductShape& shape);

/// One operand, as a tile sees it. Its side is the tile's rows or its columns.
struct Factor {
  int memory;
  LaneAccess access;
  Value origin;
  Value side_stride;
  Value depth_stride;
  /// From the tile's start to the matrix's edge.
  Value extent;

  Value index(ir::Input side, ir::Input k) const { return origin + side * side_stride + k * depth_stride; }
  /// Past the edge, sums are computed from any elements, and dropped.
  Value clamped(ir::Input side, int lanes = 1) const { return min(side, extent - lanes); }
};

/// One tile and one segment of k, in the kernel being built. Rows, columns and k count from their starts.
class ProductTile {
 public:
  ProductTile(Body& body, const TileGrid& grid, Value number);

  ir::Builder& builder;
  const Blocking& blocking;
  const DType dtype;
  const block::ProductOrder order;
  Value rows;
  Value columns;
  /// This thread's slice, and its place there.
  Value slice;
  Value member;
  /// Of that slice, which may lie past the end; and of the first.
  Value depth;
  Value longest;
  Factor left;
  Factor right;

  Value index(int64_t constant) const { return body_.index(constant); }
  block::Fields zeros(int count, int lanes) const {
    block::Fields all(count, builder.constant({dtype, lanes}, 0));
    return all;
  }
  Value runs() const { return divide_up(longest, block::product_run); }
  /// Computes and stores what follows from a vector of sums, as far as it lies within the tile.
  void finish(Value sums, Value row, Value column) const;

 private:
  Factor factor(int number, bool has_columns) const;

  Body& body_;
  std::vector<Value> at_;
  Value segment_;
};

}  // namespace isobit::fusion
