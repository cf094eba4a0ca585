#pragma once

#include <optional>

#include "ops/arguments.h"

namespace isobit::ops {

/// Updates to apply in order; see Scatter.
struct Updates {
  /// Rows of the array, as it would lie in row-major order.
  layout::View target;
  /// An integer for each row of updates says which row it goes to. If all equal the number of rows, nothing changes.
  Array keys;
  /// They have the array's dtype.
  Array updates;
  const math::ElementwiseOp* op = nullptr;
  bool are_distinct = false;
  /// If set, the result has these checks in place of its operands' checks.
  std::optional<graph::Checks> checks{};
};

/// Gives `x` with the updates applied. That is done in place if nothing else holds `x` when the result is computed.
Array scatter(const Array& x, const Updates& updates);
/// Applies them to the array's own memory, at once; see graph::run_in_place.
void scatter_in_place(const Array& x, const Updates& updates);

}  // namespace isobit::ops
