#pragma once

#include "math/ops.h"
#include "ops/kernel_builder.h"

// The Ops behind masks and scatters.
namespace isobit::ops {

// Keeping the elements where a mask is true takes two Ops. The first counts them by tile, and the second moves them.
int64_t mask_tiles(int64_t mask_size, const Target& target);

/// Its operand is the mask. It gives, for each tile, how many elements are kept up to the tile's end.
struct CountMask {
  void operator()(Plan& plan, Tensors operands, Tensors results) const;
};

/// Its operands are the mask, those counts, and elements of up to 8 bytes. With no elements, it keeps their positions.
struct MoveMasked {
  void operator()(Plan& plan, Tensors operands, Tensors results) const;
};

/// Its operand is the keys of a scatter. It gives them sorted, their permutation, and the bounds of their runs.
struct KeyRuns {
  /// The rows of the target.
  int64_t key_count;
  int64_t count;

  /// The dtype of the operand and of the results.
  DType counting() const { return counting_dtype(std::max(key_count, count) + 1); }
  /// There is a bound for each row and one more, or if that takes less, one for each key.
  bool has_row_bounds() const { return key_count <= count; }
  int64_t bound_count() const { return has_row_bounds() ? key_count + 1 : count; }

  void operator()(Plan& plan, Tensors operands, Tensors results) const;
};

/// A scatter applies rows of updates to rows of a target, in order. A key for each update says to which. Where the keys
/// have been sorted, the updates of one row are a run, and one thread takes each column of it from start to end.
struct Scatter {
  DType dtype;
  /// Combines an element with an update, or is null if the update replaces it.
  const math::ElementwiseOp* op;
  /// The target's rows, of which there are as many as keys. An update with any other key is left out.
  layout::View target;
  /// It has a row for each update, with the shape of the target's rows.
  layout::View updates;
  /// No two keys are equal.
  bool are_distinct = false;

  int64_t key_count() const { return target.shape[0]; }
  int64_t count() const { return updates.shape[0]; }
  KeyRuns key_runs() const { return {key_count(), count()}; }
  /// Whether its kernels reach every row of the target, and so can copy those that have no updates.
  bool visits_every_row(const Target& device) const;

  /// Its operands are the old array, the keys and the updates. Keys that are sorted already are followed by the other
  /// results of KeyRuns. The views above give the shapes, and the target's place in the array.
  void operator()(Plan& plan, Tensors operands, Tensors results) const;
};

inline int bits_below(int64_t limit) { return floor_log2(limit - 1) + 1; }

}  // namespace isobit::ops
