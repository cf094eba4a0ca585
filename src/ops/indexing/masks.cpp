#include "ops/indexing/masks.h"

#include "graph/evaluate.h"
#include "graph/routines.h"
#include "isobit/elementwise.h"
#include "isobit/indexing.h"
#include "isobit/manipulation.h"
#include "ops/indexing/mask_kernels.h"
#include "ops/indexing/selection.h"

namespace isobit {
namespace {

using graph::Ref;
using graph::Runner;

/// With no `elements`, their positions.
Array compact(const Array& mask, const Array* elements) {
  runtime::Device& device = mask.device().impl();
  const DType dtype = elements != nullptr ? elements->dtype() : int64;
  const int64_t size = mask.size();
  if (size == 0) return Array(graph::empty({0}, dtype, device));
  return Array(graph::with_runner(device, [&](const Runner& runner) {
    const Ref flags = Runner::packed(mask.impl());
    const Ref source = elements != nullptr ? Runner::packed(elements->impl()) : Ref();
    const Ref counts = runner.fresh({fusion::mask_tiles(size, runner.target)}, int64);
    runner.run(fusion::count_kept(size, runner.target), {flags}, {counts});
    const Ref sums = Runner::packed(graph::scan(math::sum_reduction, {counts}, 0));
    const Runner::Ready move = runner.prepare(
        fusion::move_kept(elements != nullptr ? std::optional(dtype) : std::nullopt, size, runner.target));

    flags.node->checks.require_passed();
    const auto count = graph::read<int64_t>(Array(sums)[-1].impl());
    if (count == 0) return graph::empty({0}, dtype, device);
    Ref kept = runner.fresh({count}, dtype);
    if (elements != nullptr) kept.node->checks = source.node->checks;
    runner.launch(move, {flags, sums, source}, {kept});
    return kept;
  }));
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
