#include "isobit/elementwise.h"
#include "isobit/sequences.h"
#include "math/real/functions.h"
#include "ops/reduce/reducing.h"

namespace isobit::nn {
namespace {

/// The fields are a maximum m and a sum s, which stand for s · exp(m).
math::Fields add_exponentials(const math::Fields& left, const math::Fields& right) {
  // The difference of equal infinities would be NaN.
  const ir::Value scale = math::exp(select(left[0] == right[0], 0, -abs(left[0] - right[0])));
  const ir::Value is_left_greater = left[0] > right[0];
  return {max(left[0], right[0]),
          select(is_left_greater, left[1], right[1]) + select(is_left_greater, right[1], left[1]) * scale};
}

uint64_t no_exponentials(DType dtype, int field) { return field == 0 ? lowest_bits(dtype) : 0; }

math::Number log_of_exponentials(const math::Fields& totals) { return {totals[0] + math::log(totals[1])}; }

const math::Reduction exponentials_reduction{"logcumsumexp", add_exponentials, no_exponentials, log_of_exponentials,
                                             true};

ir::Value first_sum(ir::Value x) { return x.like(1); }

/// Its cost stands for the joins that each element takes part in, so that kernels do not unroll them many times.
const math::ElementwiseOp first_sum_op{"logcumsumexp", {}, math::Domain::all, first_sum, {}, 96};

}  // namespace

Array logcumsumexp(const Array& x, int64_t axis) {
  constexpr const char* op = "logcumsumexp";
  const ops::OneCall whole;
  require<TypeError>(!is_complex(x.dtype()), "{}: does not take {}; take abs or real first", op, x.dtype());
  const DType dtype = ops::inexact_dtype(op, x, {});
  const int along = ops::checked_axis(op, axis, x.ndim());
  const Array wide = ops::accumulated(x, dtype);
  const graph::Ref sums = graph::apply(first_sum_op, {wide.impl()}, wide.dtype());
  return whole.finish(astype(Array(graph::scan(exponentials_reduction, {wide.impl(), sums}, along)), dtype));
}

}  // namespace isobit::nn
