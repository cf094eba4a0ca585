#include "fusion/plan.h"
#include "math/floats.h"
#include "math/ops.h"
#include "ops/linalg/orthogonal/steps.h"

// The steps that are fused problems.
namespace isobit::ops::orthogonal {
namespace {

using fusion::Stage;
using fusion::Term;

/// A column's largest part gets this exponent. The squared norm of any column that fits in memory is then finite.
Value column_shift(Value largest) {
  const DType dtype = largest.dtype();
  const int bias = exponent_bias(dtype);
  return (dtype == float32 ? 44 : 488) + bias - (math::word_of(largest) >> fraction_bits(dtype) & (2 * bias + 1));
}

/// The same builder for real values.
template <Number (*build)(Number, Number)>
Value of_reals(Value x, Value largest) {
  return build({x}, {largest}).real;
}

const math::ElementwiseOp largest_part_op{"largest_part",
                                          {},
                                          math::Domain::all,
                                          +[](Value x) { return largest_part({x}); },
                                          +[](Number x) { return Number{largest_part(x)}; },
                                          2};
const math::ElementwiseOp scale_op{"scale", {}, math::Domain::all, of_reals<scaled_column>, scaled_column, 12};
const math::ElementwiseOp unscale_op{"unscale", {}, math::Domain::all, of_reals<unscaled_column>, unscaled_column, 10};

/// A problem over the elements of a stack of matrices.
class StackMap {
 public:
  explicit StackMap(const Tensor& like) : problem_{.shape = like.view.shape, .kept_rank = 3}, dtype_(like.dtype) {}

  int load(const Tensor& x) { return problem_.add({.kind = Term::Kind::load, .dtype = x.dtype}, port(x)); }
  int apply(const math::ElementwiseOp& op, DType dtype, int a, int b = -1, int c = -1) {
    return problem_.add({.kind = Term::Kind::apply, .dtype = dtype, .operands = {a, b, c}, .op = &op});
  }
  /// Compares each element's row with its column.
  int compare(std::string_view op) {
    const Term position{.kind = Term::Kind::position, .dtype = int64};
    const int row = problem_.add(position, {-1, 0, {0, 1, 0}});
    return apply(math::find_op(op), bool_, row, problem_.add(position, {-1, 0, {0, 0, 1}}));
  }
  int identity() { return apply(math::astype_op, dtype_, compare("equal")); }
  int zero() {
    return apply(math::astype_op, dtype_,
                 problem_.add({.kind = Term::Kind::scalar, .dtype = part_dtype(dtype_)}, fusion::Constant()));
  }
  int split_at_diagonal(int below, int rest) {
    return apply(math::find_op("where"), dtype_, compare("greater"), below, rest);
  }

  void store(Plan& plan, const Tensor& to, int value) {
    problem_.add({.kind = Term::Kind::store, .dtype = to.dtype, .operands = {value, -1, -1}}, port(to));
    if (to.view.strides[2] > to.view.strides[1]) problem_.move_axis(1, 2);
    fusion::plan_problem(plan, std::move(problem_));
  }
  /// Reduces real values over the rows, into a stack of single rows.
  void reduce(Plan& plan, const Tensor& to, const math::Reduction& reduction, int value) {
    Term term{.kind = Term::Kind::reduce, .dtype = to.dtype, .stage = Stage::result, .operands = {value, -1, -1}};
    term.reduction = &reduction;
    const int total = problem_.add(term);
    problem_.add({.kind = Term::Kind::store, .dtype = to.dtype, .stage = Stage::result, .operands = {total, -1, -1}},
                 port(to));
    problem_.move_axis(1, 2);
    problem_.kept_rank = 2;
    fusion::plan_problem(plan, std::move(problem_));
  }

 private:
  static fusion::Port port(const Tensor& x) {
    Strides strides = x.view.strides;
    if (x.view.shape[1] == 1) strides[1] = 0;
    return {x.slot, x.view.offset, strides};
  }

  fusion::Problem problem_;
  DType dtype_;
};

}  // namespace

Number scaled_column(Number x, Number largest) {
  const Value shift = column_shift(largest.real);
  const Value is_finite = math::is_finite(largest.real);
  return per_part([&](Value part) { return select(is_finite, math::scale(part, shift), NAN); }, x);
}

Number unscaled_column(Number x, Number largest) {
  return per_part([shift = -column_shift(largest.real)](Value part) { return math::scale(part, shift); }, x);
}

Tensor plan_scaling(Plan& plan, const Tensor& scaled, const Tensor& a) {
  const Tensor largest = plan.temporary({a.view.shape[0], 1, a.view.shape[2]}, part_dtype(a.dtype));
  StackMap sizes(a);
  sizes.reduce(plan, largest, math::max_reduction, sizes.apply(largest_part_op, largest.dtype, sizes.load(a)));
  StackMap map(a);
  const int element = map.load(a);
  map.store(plan, scaled, map.apply(scale_op, a.dtype, element, map.load(largest)));
  return largest;
}

void plan_unscaling(Plan& plan, const Tensor& r, const Tensor& scaled, const Tensor& largest) {
  StackMap map(r);
  const int element = map.load(scaled);
  const int unscaled = map.apply(unscale_op, r.dtype, element, map.load(largest));
  map.store(plan, r, map.split_at_diagonal(map.zero(), unscaled));
}

void plan_identity(Plan& plan, const Tensor& to) {
  StackMap map(to);
  map.store(plan, to, map.identity());
}

void plan_below_diagonal(Plan& plan, const Tensor& to, const Tensor& from, const Tensor& rest) {
  StackMap map(to);
  const int below = map.load(from);
  map.store(plan, to, map.split_at_diagonal(below, rest.exists() ? map.load(rest) : map.identity()));
}

void plan_row_sums(Plan& plan, const Tensor& sums, const Tensor& rows) {
  const auto as_parts = [](const Tensor& x) {
    Shape shape = x.view.shape;
    shape[2] *= is_complex(x.dtype) ? 2 : 1;
    return Tensor{x.slot, part_dtype(x.dtype), layout::View::row_major(shape)};
  };
  StackMap map(as_parts(rows));
  map.reduce(plan, as_parts(sums), math::sum_reduction, map.load(as_parts(rows)));
}

}  // namespace isobit::ops::orthogonal
