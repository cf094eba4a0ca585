#include "ops/reduce/reducing.h"

#include <limits>
#include <utility>

#include "isobit/elementwise.h"

namespace isobit::ops {

AxisReducer::AxisReducer(std::string_view op, const Array& x, const ReducedAxes& axes, const ReduceOptions& options,
                         DType elements)
    : op_(op),
      shape_(x.shape()),
      axes_(axes.listed ? checked_axes(op, *axes.listed, x.ndim()) : static_cast<std::uint32_t>(low_bits(x.ndim()))),
      keepdims_(options.keepdims),
      ordering_(options.ordering),
      elements_(elements) {
  if (const mma::Order* unit = mma::find_order(ordering_))
    fail("{}: the ordering '{}' is for matrix products; use 'tree' or 'inner_tree'", op, unit->name);
  require<TypeError>(ordering_ == Ordering::tree || is_float(elements),
                     "{}: the ordering 'inner_tree' is for real floats, not {}; cast to one, or leave ordering out", op,
                     elements);
  check_dtype(op, elements, x.device().impl());
  for (int axis = 0; axis < x.ndim(); ++axis) count_ *= (axes_ >> axis & 1) != 0 ? shape_[axis] : 1;
}

AxisReducer AxisReducer::keeping_axes() const {
  AxisReducer keeping = *this;
  keeping.keepdims_ = true;
  return keeping;
}

Shape AxisReducer::result_shape() const {
  Shape shape;
  for (int axis = 0; axis < length(shape_); ++axis) {
    const bool is_reduced = (axes_ >> axis & 1) != 0;
    if (!is_reduced || keepdims_) shape.push_back(is_reduced ? 1 : shape_[axis]);
  }
  return shape;
}

Array AxisReducer::run(Leaves leaves, DType dtype) const {
  constexpr int64_t inner_tree_block = 8192;
  const graph::Extent extent{axes_, ordering_ == Ordering::inner_tree ? inner_tree_block : 0};
  return Array(graph::reduce(leaves.reduction, std::move(leaves.fields), dtype, extent, result_shape()));
}

Array AxisReducer::reduce(Leaves leaves, Scalar if_empty) const {
  const graph::Node& first = *leaves.fields[0].node;
  if (count_ > 0) return run(std::move(leaves), first.dtype);
  return Array(
      graph::constant(result_shape(), first.dtype, {encode(op_, if_empty, part_dtype(first.dtype))}, first.device));
}

Array AxisReducer::sum(const Array& x) const {
  // For rows of just 1, 2, 4 or 8 whole vectors, PyTorch's order adds no zero.
  const bool keeps_sign = ordering_ == Ordering::inner_tree && count_ == floor_pow2(count_) &&
                          count_ >= 16 / itemsize(elements_) && count_ <= 128 / itemsize(elements_);
  return reduce({keeps_sign ? math::signed_sum_reduction : math::sum_reduction, {x.impl()}}, 0);
}

Array AxisReducer::mean(const Array& x) const { return divided(sum(x), count_); }

void AxisReducer::require_elements() const {
  require(count_ > 0, "{}: an array of shape {} is empty along a reduced axis, and nothing has no extreme", op_,
          shape_);
}

Array AxisReducer::extreme(const math::Reduction& reduction, const Array& x) const {
  require_elements();
  return run({reduction, {x.impl()}}, x.dtype());
}

Array AxisReducer::position_of_extreme(const math::Reduction& reduction, const Array& x) const {
  require_elements();
  const DType dtype = count_ <= std::numeric_limits<std::int32_t>::max() ? int32 : int64;
  graph::Ref positions = graph::positions(count_, x.device().impl(), dtype);
  positions.view = {shape_, Strides(shape_.size(), 0)};
  int64_t stride = 1;
  for (int axis = length(shape_) - 1; axis >= 0; --axis) {
    if ((axes_ >> axis & 1) != 0) positions.view.strides[axis] = std::exchange(stride, stride * shape_[axis]);
  }
  return run({reduction, {x.impl(), std::move(positions)}}, dtype);
}

Array divided(const Array& total, int64_t count) {
  const auto divisor = static_cast<double>(count);
  if (!is_complex(total.dtype())) return total / divisor;
  return Array(
      graph::apply(math::complex_op, {(real(total) / divisor).impl(), (imag(total) / divisor).impl()}, total.dtype()));
}

DType inexact_dtype(std::string_view op, const Array& x, std::optional<DType> asked) {
  const DType dtype = asked.value_or(is_inexact(x.dtype()) ? x.dtype() : default_dtype());
  require<TypeError>(is_inexact(dtype), "{}: computes in floats, not in {}; leave dtype out, or name a float", op,
                     dtype);
  check_cast(op, x.dtype(), dtype);
  check_dtype(op, dtype, x.device().impl());
  return dtype;
}

DType total_dtype(std::string_view op, const Array& x, std::optional<DType> asked) {
  const DType dtype = asked.value_or(math::sum_dtype(x.dtype()));
  require<TypeError>(dtype != bool_, "{}: cannot accumulate in bool; leave dtype out, or use any or all", op);
  check_cast(op, x.dtype(), dtype);
  check_dtype(op, dtype, x.device().impl());
  return dtype;
}

Array accumulated(const Array& x, DType dtype) {
  const DType wide = math::accumulator_dtype(dtype);
  return x.dtype() == dtype && dtype == wide ? x : Array(graph::cast(graph::cast(x.impl(), dtype), wide));
}

}  // namespace isobit::ops
