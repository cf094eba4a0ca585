#include "bridge/nn.h"
#include "fusion/plan.h"
#include "graph/op.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/manipulation.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"
#include "ops/indexing/device_checks.h"
#include "ops/matmul/matmul.h"

namespace isobit {
namespace {

using fusion::Grouping;

/// Its operands are the two matrices and the offsets. It is planned as a fused matmul, so it has the same strategies.
struct GroupedMatmul {
  Grouping::Axis axis;
  DType accumulator;
  const mma::Order* order;

  void operator()(runtime::Plan& plan, graph::Tensors operands, graph::Tensors results) const {
    using fusion::Term;
    const layout::View& a = operands[0].view;
    const layout::View& b = operands[1].view;
    const runtime::Tensor& out = results[0];
    const int64_t groups = operands[2].size();
    const bool by_rows = axis == Grouping::Axis::rows;
    const int64_t columns = b.shape.back();
    fusion::Problem problem{.shape = {by_rows ? 1 : groups, a.shape[0], columns, a.shape[1]},
                            .kept_rank = 3,
                            .grouping = {axis, fusion::packed(plan, operands[2]).slot, groups}};
    problem.add({.kind = Term::Kind::load, .dtype = operands[0].dtype},
                {operands[0].slot, a.offset, {0, a.strides[0], 0, a.strides[1]}});
    const int64_t between = by_rows ? b.strides[0] : 0;
    problem.add({.kind = Term::Kind::load, .dtype = operands[1].dtype},
                {operands[1].slot,
                 b.offset,
                 {between, 0, b.strides.back(), b.strides.end()[-2]},
                 {.furthest = (groups - 1) * std::abs(between)}});
    const auto add_result = [&](Term term) {
      term.stage = fusion::Stage::result;
      return problem.add(term);
    };
    int last = add_result({.kind = Term::Kind::matmul,
                           .dtype = accumulator,
                           .operands = {0, 1, -1},
                           .reduction = &math::sum_reduction,
                           .order = order});
    if (out.dtype != accumulator)
      last = add_result(
          {.kind = Term::Kind::apply, .dtype = out.dtype, .operands = {last, -1, -1}, .op = &math::astype_op});
    problem.add(
        {.kind = Term::Kind::store, .dtype = out.dtype, .stage = fusion::Stage::result, .operands = {last, -1, -1}},
        {out.slot, 0, {a.shape[0] * columns, columns, 1, 0}});
    fusion::plan_problem(plan, std::move(problem));
  }
};

Array multiply_groups(const Array& a, const Array& b, const Array& offsets, const ProductOptions& options,
                      bool checks_offsets) {
  constexpr const char* op = "grouped_matmul";
  const ops::OneCall whole;
  const ops::Multiplier multiplier(op, a, b, options);
  require(a.ndim() == 2 && (b.ndim() == 2 || b.ndim() == 3),
          "{}: takes (rows, k) with (groups, k, n), or (m, rows) with (rows, n), not {} with {}", op, a.shape(),
          b.shape());
  require(a.dim(1) == b.dim(-2), "{}: {} and {} differ in the inner size; is one transposed?", op, a.shape(),
          b.shape());
  require<TypeError>(is_integer(offsets.dtype()), "{}: the offsets are {}; give integers", op, offsets.dtype());
  const bool by_rows = b.ndim() == 3;
  require(offsets.ndim() == 1 && (!by_rows || offsets.size() == b.dim(0)),
          "{}: the offsets have the shape {}, beside operands of {} and {}; give the end of each group, as "
          "cumulative_sum of their sizes does",
          op, offsets.shape(), a.shape(), b.shape());
  require<DeviceError>(offsets.device() == a.device(),
                       "{}: the offsets are on {} and the operands on {}; move them with to_device", op,
                       offsets.device().name(), a.device().name());
  const Shape shape = by_rows ? Shape{a.dim(0), b.dim(2)} : Shape{offsets.size(), a.dim(0), b.dim(1)};
  ops::check_shape(op, shape);
  if (offsets.size() == 0) return zeros(shape, {multiplier.result, a.device()});

  const Array ends = astype(offsets, int64);
  graph::Checks checks = graph::checks_of(std::array{a.impl(), b.impl(), ends.impl()});
  if (checks_offsets) checks.add(ops::check_offsets(op, ends, a.dim(by_rows ? 0 : 1)));
  if (layout::element_count(shape) == 0) {
    // An array of no elements carries no checks.
    checks.require_passed();
    return zeros(shape, {multiplier.result, a.device()});
  }
  const auto multiply = [&](const Array& x, const Array& y) {
    const DType dtype =
        is_complex(multiplier.common) || is_complex(multiplier.result) ? multiplier.accumulator : multiplier.result;
    graph::Op grouped{op,
                      {{shape, dtype}},
                      GroupedMatmul{by_rows ? Grouping::Axis::rows : Grouping::Axis::depth, multiplier.accumulator,
                                    multiplier.order}};
    if (x.dim(1) > 0) return Array(graph::record_one(std::move(grouped), {x.impl(), y.impl(), ends.impl()}, checks));
    const Array nothing(graph::row_major_copy(zeros(shape, {dtype, a.device()}).impl()));
    nothing.impl().node->checks = checks;
    return nothing;
  };
  return whole.finish(multiplier.accumulators(a, b, multiply).finish());
}

}  // namespace

Array grouped_matmul(const Array& a, const Array& b, const Array& offsets, const ProductOptions& options) {
  return multiply_groups(a, b, offsets, options, true);
}

Array bridge::grouped_matmul_in_range(const Array& a, const Array& b, const Array& offsets,
                                      const ProductOptions& options) {
  return multiply_groups(a, b, offsets, options, false);
}

}  // namespace isobit
