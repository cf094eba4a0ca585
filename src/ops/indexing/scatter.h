#pragma once

#include <optional>

#include "ops/arguments.h"

namespace isobit::ops {

/// Updates to apply in order; see Scatter.
struct Updates {
  /// Rows of the array, as it would lie in row-major order.
  layout::View target;
  /// Integers, one for each row of updates. If all equal the number of target rows, nothing is updated.
  Array keys;
  /// In the array's dtype.
  Array updates;
  const math::ElementwiseOp* op = nullptr;
  bool are_distinct = false;
  /// Those of the result, if not those of the operands.
  std::optional<graph::Checks> checks{};
};

/// `x` with the updates applied: in place, if nothing else holds `x` when the result is computed.
Array scatter(const Array& x, const Updates& updates);
/// Applies them to the array's own memory, at once; see graph::run_in_place.
void scatter_in_place(const Array& x, const Updates& updates);

/// `values`, but never the very node of `x`, which a store must have to itself.
graph::Ref apart_from(const Array& x, const Array& values);

}  // namespace isobit::ops
