#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/manipulation.h"
#include "ops/reduce/reducing.h"

namespace isobit {
namespace {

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
  shape[axis] = 1;
  return concat({full(shape, initial, {x.dtype(), x.device()}), x}, axis);
}

Array scan(std::string_view op, bool multiplies, const Array& x, std::optional<int64_t> given_axis,
           const ScanOptions& options) {
  const ops::OneCall whole;
  const int axis = checked_scan_axis(op, x, given_axis, options);
  const DType dtype = ops::total_dtype(op, x, options.dtype);
  const Array elements = ops::accumulated(x, dtype);
  const ops::Leaves leaves = multiplies ? ops::factors(elements, x.shape()[axis], Ordering::tree)
                                        : ops::Leaves{math::sum_reduction, {elements.impl()}};
  const Array prefixes = astype(Array(graph::scan(leaves.reduction, leaves.fields, axis)), dtype);
  return whole.finish(options.include_initial ? with_initial(op, prefixes, axis, multiplies ? 1 : 0) : prefixes);
}

}  // namespace

Array cumulative_sum(const Array& x, std::optional<int64_t> axis, const ScanOptions& options) {
  return scan("cumulative_sum", false, x, axis, options);
}

Array cumulative_prod(const Array& x, std::optional<int64_t> axis, const ScanOptions& options) {
  return scan("cumulative_prod", true, x, axis, options);
}

}  // namespace isobit
