#pragma once

#include "ops/linalg/triangular/elements.h"

namespace isobit::ops::triangular {

/// A run of row exchanges, in the kernel being built. A pivot that names no row exchanges nothing.
struct Exchanges {
  Matrix pivots;
  Value first;
  Value end;
  Value height;
  /// A bound on their number.
  int most;
  bool is_reversed = false;

  /// Makes them in the columns from `left` to below `right`. A GPU takes at most `width` columns, and its threads meet
  /// at barriers. A CPU takes `width` at a time, which must be contiguous.
  void apply(KernelBuilder& builder, const Matrix& x, Value left, Value right, int width) const;
};

}  // namespace isobit::ops::triangular
