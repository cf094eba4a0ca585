#include "ops/indexing/masks.h"

#include "fusion/plan.h"
#include "graph/evaluate.h"
#include "graph/op.h"
#include "isobit/elementwise.h"
#include "isobit/indexing.h"
#include "isobit/manipulation.h"
#include "ops/indexing/mask_kernels.h"
#include "ops/indexing/selection.h"

namespace isobit {
namespace {

using graph::Ref;
using graph::Tensors;
using ops::Tensor;

struct CountOp {
  ops::MaskTiles tiles;

  void operator()(ops::Plan& plan, Tensors operands, Tensors results) const {
    tiles.plan_count(plan, fusion::packed(plan, operands[0]), results[0]);
  }
};

/// Its operands are the mask, the result of a CountOp, and any elements.
struct MoveOp {
  ops::MaskTiles tiles;

  void operator()(ops::Plan& plan, Tensors operands, Tensors results) const {
    const Tensor mask = fusion::packed(plan, operands[0]);
    tiles.plan_move(plan, mask, operands[1], operands.size() > 2 ? fusion::packed(plan, operands[2]) : Tensor(),
                    results[0]);
  }
};

/// Tiles that both passes can take, though a device may allow each of their kernels another size of group.
ops::MaskTiles common_tiles(runtime::Device& device, DType dtype, bool has_elements) {
  const auto both_passes = [&](ops::Plan& plan) {
    const ops::MaskTiles tiles{ops::usual_threads(plan.target)};
    const Tensor mask = plan.temporary({1}, bool_);
    const Tensor ends = plan.temporary({1}, int64);
    const Tensor kept = plan.temporary({1}, dtype);
    tiles.plan_count(plan, mask, ends);
    tiles.plan_move(plan, mask, ends, has_elements ? kept : Tensor(), kept);
  };
  return {std::min(largest_group(device, runtime::planner(0, both_passes)), ops::usual_threads(device.target()))};
}

/// With no `elements`, their positions.
Array compact(const Array& mask, const Array* elements) {
  runtime::Device& device = mask.device().impl();
  const DType dtype = elements != nullptr ? elements->dtype() : int64;
  if (mask.size() == 0) return Array(graph::empty({0}, dtype, device));
  const ops::MaskTiles tiles = common_tiles(device, dtype, elements != nullptr);
  const Ref flags = graph::packed(mask.impl());
  const Ref ends = graph::record_one({"mask", {{{tiles.count(mask.size())}, int64}}, CountOp{tiles}}, {flags});
  const auto count = graph::read<int64_t>({ends.node, {{}, {}, ends.view.size() - 1}});
  std::vector operands{flags, ends};
  if (elements != nullptr) operands.push_back(graph::packed(elements->impl()));
  return Array(graph::record_one({"mask", {{{count}, dtype}}, MoveOp{tiles}}, std::move(operands)));
}

}  // namespace

Array ops::true_positions(const Array& mask) { return compact(mask, nullptr); }

Array ops::masked(const Array& x, const Array& mask) {
  // A view would have to be copied whole, and might be far larger than what is kept of it.
  if (x.dtype() == complex128 || !x.impl().view.is_row_major()) return take_checked(flat(x), true_positions(mask));
  return compact(mask, &x);
}

std::vector<Array> ops::unravel(const Array& positions, const Shape& shape) {
  std::vector<Array> indices(shape.size(), positions);
  for (int axis = length(shape) - 1; axis > 0; --axis) {
    indices[axis - 1] = floor_divide(indices[axis], shape[axis]);
    indices[axis] = indices[axis] - indices[axis - 1] * shape[axis];
  }
  return indices;
}

std::vector<Array> nonzero(const Array& x) {
  require(x.ndim() > 0, "nonzero: an array of shape () has no axes to give indices for; reshape it to (1,)");
  return ops::unravel(ops::true_positions(astype(x, bool_)), x.shape());
}

}  // namespace isobit
