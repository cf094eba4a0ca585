#include "ops/indexing/masks.h"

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

/// With no `elements`, their positions.
Array compact(const Array& mask, const Array* elements) {
  runtime::Device& device = mask.device().impl();
  const DType dtype = elements != nullptr ? elements->dtype() : int64;
  if (mask.size() == 0) return Array(graph::empty({0}, dtype, device));
  const int64_t tiles = ops::mask_tiles(mask.size(), device.target());
  const Ref flags = graph::packed(mask.impl());
  const Ref ends = graph::record_one({"mask", {{{tiles}, int64}}, ops::CountMask{}}, {flags});
  const auto count = graph::read<int64_t>({ends.node, {{}, {}, tiles - 1}});
  std::vector operands{flags, ends};
  if (elements != nullptr) operands.push_back(graph::packed(elements->impl()));
  return Array(graph::record_one({"mask", {{{count}, dtype}}, ops::MoveMasked{}}, std::move(operands)));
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
