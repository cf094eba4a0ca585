#pragma once

#include "layout/view.h"
#include "math/ops.h"
#include "ops/kernel_builder.h"

// A scatter applies rows of updates to rows of a target, in order. A key for each update says to which. Where the keys
// have been sorted, the updates of one row are a run, and one thread takes each column of it from start to end.
namespace isobit::ops {

struct Scatter {
  DType dtype;
  /// Combines an element with an update, or is null if the update replaces it.
  const math::ElementwiseOp* op;
  /// The target's rows, of which there are as many as keys. An update with any other key is left out.
  layout::View target;
  /// As many rows as there are updates, of the same shape.
  layout::View updates;
  /// No two keys are equal.
  bool are_distinct = false;

  int64_t key_count() const { return target.shape[0]; }
  int64_t count() const { return updates.shape[0]; }
  /// Of the keys, their permutation and the bounds of their runs.
  DType counting() const { return counting_dtype(std::max(key_count(), count()) + 1); }
  /// Whether its kernels reach every row of the target, and so can copy those that have no updates.
  bool visits_every_row(const Target& device) const;

  /// Its operands are the old array, the keys and the updates. The views above give the shapes, and the target's place
  /// in the array.
  void operator()(Plan& plan, std::span<const Tensor> operands, std::span<const Tensor> results) const;
};

inline int bits_below(int64_t limit) { return floor_log2(limit - 1) + 1; }

}  // namespace isobit::ops
