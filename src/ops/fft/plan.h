#pragma once

#include "graph/op.h"
#include "ops/fft/recipe.h"

namespace isobit::fft {

/// The Op of a transform along one axis. Its operands are the input, which may be shorter than the transform takes, and
/// the table.
struct TransformOp {
  Transform transform;
  int axis;
  /// The bits of the norm's factor.
  uint64_t scale;

  void operator()(runtime::Plan& plan, graph::Tensors operands, graph::Tensors results) const;
};

}  // namespace isobit::fft
