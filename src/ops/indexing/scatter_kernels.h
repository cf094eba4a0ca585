#pragma once

#include "fusion/job.h"
#include "layout/view.h"
#include "math/ops.h"

// A scatter applies rows of updates to rows of a target, in order. A key for each update says to which. Where the keys
// have been sorted, the updates of one row are a run, and one thread takes each column of it from start to end.
namespace isobit::fusion {

struct Scatter {
  DType dtype;
  /// Combines an element with an update, or is null if the update replaces it.
  const math::ElementwiseOp* op;
  /// The target's rows, of which there are as many as keys. An update with any other key is left out.
  layout::View target;
  /// As many rows as there are updates, of the same shape.
  layout::View updates;
  /// The old rows are in a buffer of their own, in the same places, and those with no updates are copied. Only for
  /// `scatter_runs`, and if that `visits_every_row`.
  bool has_source = false;

  int64_t key_count() const { return target.shape[0]; }
  int64_t count() const { return updates.shape[0]; }
  /// Of the keys, the order and the bounds.
  DType counting() const { return counting_dtype(std::max(key_count(), count()) + 1); }
};

/// Joins the axes of the rows where it can, and leaves them at least one. The jobs take only such a scatter.
Scatter with_merged_rows(Scatter scatter);

/// Whether applying the updates one by one beats sorting them.
bool goes_in_turn(const Scatter& scatter, const Target& target);
/// Buffers of both: keys, updates; target. The second needs keys that all differ.
Job scatter_in_turn(const Scatter& scatter, const Target& target);
Job scatter_distinct(const Scatter& scatter, const Target& target);

bool visits_every_row(const Scatter& scatter);
int64_t run_bounds(const Scatter& scatter);
/// Buffers: sorted keys; `run_bounds` bounds.
Job find_runs(const Scatter& scatter, const Target& target);
/// Together these apply every run. Buffers of each: sorted keys, updates, the keys' origins, bounds, any source;
/// target.
std::vector<Job> scatter_runs(const Scatter& scatter, const Target& target);

}  // namespace isobit::fusion
