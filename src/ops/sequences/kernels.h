#pragma once

#include "isobit/sequences.h"
#include "ops/kernel_builder.h"

// The Ops of this family.
namespace isobit::ops {

/// Its operands are the table, the int64 rows with -1 for each that is left out, the bags' ends, and perhaps the
/// factors. A maximum has a second result, which names the rows that it chose.
struct ReduceBags {
  nn::BagMode mode;

  void operator()(Plan& plan, Tensors operands, Tensors results) const;
};

/// Sums the probabilities of the paths through a row of states, in log space. A path stays in its state, goes to the
/// next, or skips one where that is allowed.
///
/// Its operands are each state's log-probability, of (rows, steps, states), and what is added to a path that skips to
/// it, of (rows, states), which is 0 or -inf. The result is (rows, 1 + steps, margin + states), and starts with the
/// sums before the first step.
struct SumPaths {
  /// Two states that no path reaches come first, so that every state has the same neighbours.
  static constexpr int margin = 2;
  /// The number of states is a multiple of this, so that every vector is whole.
  static constexpr int state_multiple = 16;

  void operator()(Plan& plan, Tensors operands, Tensors results) const;
};

}  // namespace isobit::ops
