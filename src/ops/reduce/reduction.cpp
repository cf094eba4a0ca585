#include "isobit/reduction.h"

#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/manipulation.h"
#include "ops/reduce/reducing.h"

namespace isobit {
namespace {

using ops::accumulated;
using ops::AxisReducer;

/// The leaves for multiplying up to `count` of the elements.
ops::Leaves product_leaves(const Array& x, int64_t count, Ordering ordering) {
  const DType dtype = x.dtype();
  if (is_complex(dtype)) {
    const DType flag = signed_of_size(itemsize(part_dtype(dtype)));
    return {math::complex_product_reduction, {x.impl(), graph::constant(x.shape(), flag, {1}, x.device().impl())}};
  }
  if (!is_float(dtype) || ordering == Ordering::inner_tree) return {math::product_reduction, {x.impl()}};
  // No exponent is as large as 2^8 in float32.
  const DType exponents = dtype == float32 && count <= 1 << 23 ? int32 : int64;
  return {
      math::scaled_product_reduction,
      {graph::apply(math::significand_op, {x.impl()}, dtype), graph::apply(math::exponent_op, {x.impl()}, exponents)}};
}

void require_order(std::string_view op, DType dtype) {
  require<TypeError>(!is_complex(dtype), "{}: does not take {}, which has no order; take abs or real first", op, dtype);
}

Array extreme(const math::Reduction& reduction, const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const ops::OneCall whole;
  const DType dtype = options.dtype.value_or(x.dtype());
  require_order(reduction.name, x.dtype());
  require_order(reduction.name, dtype);
  return whole.finish(
      astype(AxisReducer(reduction.name, x, axes, options, dtype).extreme(reduction, accumulated(x, dtype)), dtype));
}

/// The dtype of a result that is an integer up to `greatest`.
DType counting_dtype(std::string_view op, std::optional<DType> asked, int64_t greatest) {
  const DType dtype = asked.value_or(int64);
  require<TypeError>(is_integer(dtype), "{}: gives integers, not {}; leave dtype out", op, dtype);
  require<OverflowError>(std::cmp_less_equal(greatest, highest_bits(dtype)),
                         "{}: the result can be {}, which does not fit {}; leave dtype out", op, greatest, dtype);
  return dtype;
}

Array position_of_extreme(const math::Reduction& reduction, const Array& x, const ReducedAxes& axes,
                          const ReduceOptions& options) {
  const ops::OneCall whole;
  require_order(reduction.name, x.dtype());
  const AxisReducer reducer(reduction.name, x, axes, options, x.dtype());
  const DType dtype = counting_dtype(reduction.name, options.dtype, reducer.count() - 1);
  return whole.finish(astype(reducer.position_of_extreme(reduction, accumulated(x, x.dtype())), dtype));
}

Array truth(std::string_view op, bool of_all, const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const ops::OneCall whole;
  const DType dtype = options.dtype.value_or(bool_);
  require<TypeError>(dtype == bool_, "{}: gives bool, not {}; leave dtype out, and cast the result", op, dtype);
  const ops::Leaves leaves{of_all ? math::min_reduction : math::max_reduction, {accumulated(x, bool_).impl()}};
  return whole.finish(astype(AxisReducer(op, x, axes, options, x.dtype()).reduce(leaves, of_all), bool_));
}

int checked_scan_axis(std::string_view op, const Array& x, std::optional<int64_t> axis, const ScanOptions& options) {
  require(options.ordering == Ordering::tree,
          "{}: a scan has only the ordering 'tree', since 'inner_tree' defines no prefixes; leave ordering out", op);
  require(x.ndim() > 0, "{}: an array of shape () has no axis to scan; reshape it to (1,)", op);
  require(axis || x.ndim() == 1, "{}: an array of shape {} needs an axis; name one, or reshape it to (-1,)", op,
          x.shape());
  return ops::checked_axis(op, axis.value_or(0), x.ndim());
}

/// `x` with one more element at the start of an axis.
Array with_initial(std::string_view op, const Array& x, int axis, Scalar initial) {
  Shape shape = x.shape();
  ++shape[axis];
  ops::check_shape(op, shape);
  std::vector<Margins> widths(x.ndim(), {0, 0});
  widths[axis].before = 1;
  return pad(x, widths, Padding::constant, {{initial}});
}

Array scan(std::string_view op, bool multiplies, const Array& x, std::optional<int64_t> given_axis,
           const ScanOptions& options) {
  const ops::OneCall whole;
  const int axis = checked_scan_axis(op, x, given_axis, options);
  const DType dtype = ops::total_dtype(op, x, options.dtype);
  const Array elements = ops::accumulated(x, dtype);
  const ops::Leaves leaves = multiplies ? product_leaves(elements, x.shape()[axis], Ordering::tree)
                                        : ops::Leaves{math::sum_reduction, {elements.impl()}};
  const Array prefixes = astype(Array(graph::scan(leaves.reduction, leaves.fields, axis)), dtype);
  return whole.finish(options.include_initial ? with_initial(op, prefixes, axis, multiplies ? 1 : 0) : prefixes);
}

Array running_extreme(std::string_view op, const math::Reduction& reduction, const Array& x,
                      std::optional<int64_t> given_axis) {
  const ops::OneCall whole;
  require_order(op, x.dtype());
  const int axis = checked_scan_axis(op, x, given_axis, {});
  return whole.finish(astype(Array(graph::scan(reduction, {accumulated(x, x.dtype()).impl()}, axis)), x.dtype()));
}

}  // namespace

Array sum(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const ops::OneCall whole;
  const DType dtype = ops::total_dtype("sum", x, options.dtype);
  return whole.finish(astype(AxisReducer("sum", x, axes, options, dtype).sum(accumulated(x, dtype)), dtype));
}

Array prod(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const ops::OneCall whole;
  const DType dtype = ops::total_dtype("prod", x, options.dtype);
  const AxisReducer reducer("prod", x, axes, options, dtype);
  return whole.finish(
      astype(reducer.reduce(product_leaves(accumulated(x, dtype), reducer.count(), options.ordering), 1), dtype));
}

Array max(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  return extreme(math::max_reduction, x, axes, options);
}

Array min(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  return extreme(math::min_reduction, x, axes, options);
}

Array argmax(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  return position_of_extreme(math::argmax_reduction, x, axes, options);
}

Array argmin(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  return position_of_extreme(math::argmin_reduction, x, axes, options);
}

Array all(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  return truth("all", true, x, axes, options);
}

Array any(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  return truth("any", false, x, axes, options);
}

Array count_nonzero(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const ops::OneCall whole;
  const AxisReducer reducer("count_nonzero", x, axes, options, x.dtype());
  const DType dtype = counting_dtype("count_nonzero", options.dtype, reducer.count());
  const DType narrowest = std::cmp_less_equal(reducer.count(), highest_bits(int32)) ? int32 : int64;
  return whole.finish(
      astype(reducer.reduce({math::sum_reduction, {astype(astype(x, bool_), narrowest).impl()}}, 0), dtype));
}

Array cumulative_sum(const Array& x, std::optional<int64_t> axis, const ScanOptions& options) {
  return scan("cumulative_sum", false, x, axis, options);
}

Array cumulative_prod(const Array& x, std::optional<int64_t> axis, const ScanOptions& options) {
  return scan("cumulative_prod", true, x, axis, options);
}

Array cumulative_max(const Array& x, std::optional<int64_t> axis) {
  return running_extreme("cumulative_max", math::max_reduction, x, axis);
}

Array cumulative_min(const Array& x, std::optional<int64_t> axis) {
  return running_extreme("cumulative_min", math::min_reduction, x, axis);
}

}  // namespace isobit
