#pragma once

#include "graph/op.h"
#include "ops/fft/recipe.h"

namespace isobit::fft {

struct AxisTransform {
  Transform transform;
  int axis;
  /// The bits of the norm's factor.
  uint64_t scale;
};

/// The Op of transforms along some axes, one after another. Its operands are the input, which may be shorter than the
/// transforms take, and a table for each.
struct TransformOp {
  std::vector<AxisTransform> axes;

  void operator()(runtime::Plan& plan, graph::Tensors operands, graph::Tensors results) const;
};

/// Plans a transform whose lines do not fit on the chip. The result may have the buffer of the input.
void plan_long_lines(runtime::Plan& plan, const AxisTransform& of_axis, const runtime::Tensor& table,
                     const runtime::Tensor& x, const runtime::Tensor& result);

}  // namespace isobit::fft
