#pragma once

#include "graph/routines.h"
#include "ops/sort/kernels.h"

namespace isobit::ops {

struct SortRequest {
  fusion::Rows rows;
  bool descending = false;
  bool wants_keys = true;
  bool wants_origins = false;
  /// Of the origins. It holds the number of keys.
  DType counting = fusion::counting_dtype(rows.count * rows.size);
  /// The keys are integers that differ in these low bits alone.
  int bits = 64;
};

/// What was not wanted has no node.
struct SortedRows {
  graph::Ref keys;
  /// The column that each key came from.
  graph::Ref origins;
};

SortedRows sort_rows(const graph::Runner& runner, const graph::Ref& keys, const SortRequest& request);

}  // namespace isobit::ops
