#include "isobit/reduction.h"

#include "ops/arguments.h"

namespace isobit {
namespace {

struct Reduced {
  std::uint32_t axes;
  Shape shape;
  bool is_empty;
};

Reduced check_reduction(std::string_view op, const Array& x, const ReducedAxes& axes, bool keepdims) {
  Reduced reduced{
      axes.listed ? ops::checked_axes(op, *axes.listed, x.ndim()) : static_cast<std::uint32_t>(low_bits(x.ndim())),
      {},
      false};
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const bool is_reduced = (reduced.axes >> axis & 1) != 0;
    if (!is_reduced || keepdims) reduced.shape.push_back(is_reduced ? 1 : x.shape()[axis]);
    if (is_reduced && x.shape()[axis] == 0) reduced.is_empty = true;
  }
  return reduced;
}

Array reduce(const math::Reduction& reduction, const Array& x, const Reduced& reduced, DType dtype) {
  graph::Ref leaves = graph::cast(graph::cast(x.impl(), dtype), math::accumulator_dtype(dtype));
  return Array(graph::cast(graph::reduce(reduction, std::move(leaves), reduced.axes, reduced.shape), dtype));
}

}  // namespace

Array sum(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const Reduced reduced = check_reduction("sum", x, axes, options.keepdims);
  const DType dtype = options.dtype.value_or(math::sum_dtype(x.dtype()));
  require<TypeError>(dtype != bool_, "sum: cannot add in bool; leave dtype out to count, or use max for 'any'");
  ops::check_cast("sum", x.dtype(), dtype);
  if (reduced.is_empty) return Array(graph::constant(reduced.shape, dtype, {}, x.device().impl()));
  return reduce(math::sum_reduction, x, reduced, dtype);
}

Array max(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const Reduced reduced = check_reduction("max", x, axes, options.keepdims);
  require(!reduced.is_empty, "max: an array of shape {} is empty along a reduced axis, and nothing has no maximum",
          x.shape());
  const DType dtype = options.dtype.value_or(x.dtype());
  require<TypeError>(!is_complex(x.dtype()) && !is_complex(dtype),
                     "max: does not take {}, which has no order; take abs or real first",
                     is_complex(dtype) ? dtype : x.dtype());
  return reduce(math::max_reduction, x, reduced, dtype);
}

}  // namespace isobit
