#include "isobit/reduction.h"

#include "isobit/elementwise.h"
#include "ops/reduce/reducing.h"

namespace isobit {
namespace {

using ops::accumulated;
using ops::Reducer;

void require_order(std::string_view op, DType dtype) {
  require<TypeError>(!is_complex(dtype), "{}: does not take {}, which has no order; take abs or real first", op, dtype);
}

Array extreme(const math::Reduction& reduction, const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const ops::OneCall whole;
  const DType dtype = options.dtype.value_or(x.dtype());
  require_order(reduction.name, x.dtype());
  require_order(reduction.name, dtype);
  return whole.finish(
      astype(Reducer(reduction.name, x, axes, options, dtype).extreme(reduction, accumulated(x, dtype)), dtype));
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
  const Reducer reducer(reduction.name, x, axes, options, x.dtype());
  const DType dtype = counting_dtype(reduction.name, options.dtype, reducer.count() - 1);
  return whole.finish(astype(reducer.position_of_extreme(reduction, accumulated(x, x.dtype())), dtype));
}

Array truth(std::string_view op, bool of_all, const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const ops::OneCall whole;
  const DType dtype = options.dtype.value_or(bool_);
  require<TypeError>(dtype == bool_, "{}: gives bool, not {}; leave dtype out, and cast the result", op, dtype);
  const ops::Leaves leaves{of_all ? math::min_reduction : math::max_reduction, {accumulated(x, bool_).impl()}};
  return whole.finish(astype(Reducer(op, x, axes, options, x.dtype()).reduce(leaves, of_all), bool_));
}

}  // namespace

Array sum(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const ops::OneCall whole;
  const DType dtype = ops::total_dtype("sum", x, options.dtype);
  return whole.finish(astype(Reducer("sum", x, axes, options, dtype).sum(accumulated(x, dtype)), dtype));
}

Array prod(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const ops::OneCall whole;
  const DType dtype = ops::total_dtype("prod", x, options.dtype);
  const Reducer reducer("prod", x, axes, options, dtype);
  return whole.finish(
      astype(reducer.reduce(ops::factors(accumulated(x, dtype), reducer.count(), options.ordering), 1), dtype));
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
  const Reducer reducer("count_nonzero", x, axes, options, x.dtype());
  const DType dtype = counting_dtype("count_nonzero", options.dtype, reducer.count());
  const DType narrowest = std::cmp_less_equal(reducer.count(), highest_bits(int32)) ? int32 : int64;
  return whole.finish(
      astype(reducer.reduce({math::sum_reduction, {astype(astype(x, bool_), narrowest).impl()}}, 0), dtype));
}

}  // namespace isobit
