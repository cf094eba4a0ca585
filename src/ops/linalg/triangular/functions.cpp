#include "bridge/triangular.h"
#include "graph/op.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"
#include "ops/indexing/device_checks.h"
#include "ops/linalg/triangular/plans.h"
#include "ops/linalg/triangular/systems.h"

namespace isobit::ops::triangular {
namespace {

using graph::Tensors;
using Fault = math::IndexedAxis::Kind;

/// Whether a matrix with no factor or no inverse raises LinAlgError.
enum class Failure : std::uint8_t { raises, spreads };

// The Ops. A result that is only there to be checked comes first. It is then the one that holds the call, so that the
// other can carry the check without holding itself.

struct CholeskyOp {
  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    plan_cholesky(plan, operands[0], results[1], results[0]);
  }
};

struct LuOp {
  bool is_in_registers;

  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    is_in_registers ? plan_tiny_lu(plan, operands[0], results[0], results[1]) : plan_lu(plan, results[0], results[1]);
  }
};

struct TinySolveOp {
  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    plan_tiny_solve(plan, operands[0], operands[1], results[1], results[0]);
  }
};

// These update their first operand.

struct TriangularSolveOp {
  linalg::Triangle triangle;

  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    plan_substitution(plan, operands[1], triangle, results[0]);
  }
};

struct CholeskySolveOp {
  bool upper;

  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    const Multiplicand given(operands[1]);
    plan_substitution(plan, upper ? adjoint(operands[1]) : given, {}, results[0]);
    plan_substitution(plan, upper ? given : adjoint(operands[1]), {.upper = true}, results[0]);
  }
};

struct LuSolveOp {
  bool is_adjoint;

  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    const Tensor& x = results[0];
    const Span rows{0, x.view.shape[1]};
    const Multiplicand lu = is_adjoint ? adjoint(operands[1]) : Multiplicand(operands[1]);
    if (!is_adjoint) plan_exchanges(plan, x, operands[2], rows);
    plan_substitution(plan, lu, {.unit_diagonal = !is_adjoint}, x);
    plan_substitution(plan, lu, {.upper = true, .unit_diagonal = is_adjoint}, x);
    if (is_adjoint) plan_exchanges(plan, x, operands[2], rows, true);
  }
};

struct ExchangesOp {
  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    plan_exchanges(plan, results[0], operands[1], {0, operands[1].view.shape[2]});
  }
};

struct DeterminantOp {
  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    plan_determinants(plan, operands[0], operands[1], results[0], results.size() > 1 ? results[1] : Tensor());
  }
};

std::vector<Array> record_op(graph::Op op, const std::vector<Array>& operands, const graph::Checks& more = {}) {
  std::vector<graph::Ref> given(operands.size());
  std::ranges::transform(operands, given.begin(), &Array::impl);
  graph::Checks checks = graph::checks_of(given);
  checks.add(more);
  const std::vector<graph::Ref> results =
      graph::record(std::move(op), std::move(given), operands[0].device().impl(), checks);
  return {results.begin(), results.end()};
}

/// Records an Op that updates its first operand.
Array record_update(const char* op, graph::OpAttributes attributes, const std::vector<Array>& operands,
                    const graph::Checks& checks) {
  return record_op({op, {{operands[0].shape(), operands[0].dtype(), 0}}, std::move(attributes)}, operands, checks)[0];
}

/// The second of an Op's results, which nothing else knows yet.
Array with_checks(const Array& result, const graph::Checks& checks) {
  const auto held = result.device().impl().lock();
  result.impl().node->checks.add(checks);
  return result;
}

/// The first axis of `is_bad` counts the matrices.
graph::Checks check_matrices(const char* op, const Matrices& matrices, const Array& is_bad, Fault fault) {
  if (is_bad.size() == 0) return {};
  const Array numbers = reshape(arange(matrices.count(), {int64, is_bad.device()}), {-1, 1, 1});
  return check_values(op, broadcast_to(numbers, is_bad.shape()), is_bad,
                      {.axis = 0, .size = matrices.batch.empty() ? 0 : matrices.count(), .kind = fault});
}

graph::Checks check_diagonals(const char* op, const Matrices& matrices, const Array& triangles, Failure failure) {
  if (failure == Failure::spreads) return {};
  const auto& [shape, strides, offset] = triangles.impl().view;
  const Array diagonals =
      with_view(triangles, {{shape[0], 1, shape[1]}, {strides[0], 0, strides[1] + strides[2]}, offset});
  return check_matrices(op, matrices, equal(diagonals, 0), Fault::singular);
}

graph::Checks check_pivots(const char* op, const Array& pivots, int64_t rows) {
  if (pivots.size() == 0) return {};
  return check_values(op, astype(pivots, int64), less(pivots, 0) | greater_equal(pivots, rows),
                      {.axis = 0, .size = rows, .kind = Fault::pivot});
}

/// Kernels count rows in int32, as pivots do.
void require_countable(std::string_view op, int64_t rows) {
  constexpr int64_t most_rows = int64_t{1} << 30;
  require(rows <= most_rows, "{}: takes matrices of up to {} rows, not {}", op, most_rows, rows);
}

/// Both have three axes.
linalg::LuFactors factor_stack(const char* op, const Matrices& x) {
  require_countable(op, x.rows());
  const bool is_in_registers = x.rows() == x.columns() && is_tiny(x.rows(), x.stack.dtype());
  const std::vector<Array> results = record_op({op,
                                                {{x.stack.shape(), x.stack.dtype(), is_in_registers ? -1 : 0},
                                                 {{x.count(), 1, std::min(x.rows(), x.columns())}, int32}},
                                                LuOp{is_in_registers}},
                                               {x.stack});
  return {results[0], results[1]};
}

/// Checks that the pivots belong to square factors, and gives them three axes.
Array pivot_stack(const char* op, const Matrices& lu, const Array& pivots) {
  Shape shape = lu.batch;
  shape.push_back(lu.rows());
  require<TypeError>(is_integer(pivots.dtype()), "{}: the pivots are {}; give the integers from lu_factor", op,
                     pivots.dtype());
  require(pivots.shape() == shape,
          "{}: the pivots have the shape {}, and these factors need {}; give those of lu_factor", op, pivots.shape(),
          shape);
  check_same_device(op, lu.stack.device(), pivots.device());
  return reshape(pivots, {lu.count(), 1, lu.rows()});
}

Array factor_definite(const Array& x, bool upper, Failure failure) {
  constexpr const char* op = "cholesky";
  const OneCall whole;
  const Matrices matrices = Matrices::square(op, x);
  const auto as_lower = [&](const Array& stack) { return upper ? matrix_transpose(stack) : stack; };
  const DType dtype = matrices.stack.dtype();
  const std::vector<Array> results =
      record_op({op,
                 {{{matrices.count(), 1, matrices.rows()}, part_dtype(dtype)}, {matrices.stack.shape(), dtype}},
                 CholeskyOp{}},
                {as_lower(matrices.stack)});
  const graph::Checks checks =
      failure == Failure::raises ? check_matrices(op, matrices, logical_not(greater(results[0], 0)), Fault::indefinite)
                                 : graph::Checks();
  return whole.finish(matrices.in_batch(as_lower(with_checks(results[1], checks))));
}

Array solve_with_cholesky(const Array& factor, const Array& b, bool upper, Failure failure) {
  constexpr const char* op = "cholesky_solve";
  const OneCall whole;
  const Systems systems(op, factor, b);
  const Array& stack = systems.matrices.stack;
  return whole.finish(systems.as_given(record_update(op, CholeskySolveOp{upper}, {systems.sides, stack},
                                                     check_diagonals(op, systems.matrices, stack, failure))));
}

Array solve_with_lu(const linalg::LuFactors& factors, const Array& b, bool is_adjoint, Failure failure) {
  constexpr const char* op = "lu_solve";
  const OneCall whole;
  const Systems systems(op, factors.lu, b);
  const Matrices& lu = systems.matrices;
  const Array pivots = pivot_stack(op, lu, factors.pivots);
  graph::Checks checks = check_pivots(op, pivots, lu.rows());
  checks.add(check_diagonals(op, lu, lu.stack, failure));
  return whole.finish(systems.as_given(
      record_update(op, LuSolveOp{is_adjoint}, {systems.sides, lu.stack, astype(pivots, int32)}, checks)));
}

Array solve_with_triangle(const Array& a, const Array& b, linalg::Triangle triangle, Failure failure) {
  constexpr const char* op = "solve_triangular";
  const OneCall whole;
  const Systems systems(op, a, b);
  const Array& stack = systems.matrices.stack;
  const graph::Checks checks =
      triangle.unit_diagonal ? graph::Checks() : check_diagonals(op, systems.matrices, stack, failure);
  return whole.finish(systems.as_given(record_update(op, TriangularSolveOp{triangle}, {systems.sides, stack}, checks)));
}

Array solve_stack(const char* op, const Matrices& a, const Array& sides) {
  // One thread takes all the columns of a tiny system.
  constexpr int64_t few_columns = 16;
  if (sides.size() == 0) return sides;
  if (is_tiny(a.rows(), sides.dtype()) && sides.dim(2) <= few_columns) {
    const std::vector<Array> results =
        record_op({op, {{{a.count(), 1, 1}, int32}, {sides.shape(), sides.dtype()}}, TinySolveOp{}}, {a.stack, sides});
    return with_checks(results[1], check_matrices(op, a, not_equal(results[0], 0), Fault::singular));
  }
  const auto [lu, pivots] = factor_stack(op, a);
  return record_update(op, LuSolveOp{false}, {sides, lu, pivots}, check_diagonals(op, a, lu, Failure::raises));
}

/// The determinants, or else their signs and logarithms, in the shape of the batch.
std::vector<Array> determinants(const char* op, const Shape& batch, const linalg::LuFactors& stacks,
                                bool as_logarithms) {
  const Array& lu = stacks.lu;
  if (lu.size() == 0)
    return {ones(batch, {lu.dtype(), lu.device()}), zeros(batch, {part_dtype(lu.dtype()), lu.device()})};
  graph::Op product{op, {{batch, lu.dtype()}}, DeterminantOp{}};
  if (as_logarithms) product.results.push_back({batch, part_dtype(lu.dtype())});
  return record_op(std::move(product), {lu, stacks.pivots});
}

std::vector<Array> determinants_of_factors(const char* op, const linalg::LuFactors& factors, bool as_logarithms) {
  const Matrices lu = Matrices::square(op, factors.lu);
  return determinants(op, lu.batch, {lu.stack, astype(pivot_stack(op, lu, factors.pivots), int32)}, as_logarithms);
}

}  // namespace
}  // namespace isobit::ops::triangular

namespace isobit {

namespace triangular = ops::triangular;

Array linalg::cholesky(const Array& x, bool upper) {
  return triangular::factor_definite(x, upper, triangular::Failure::raises);
}

Array bridge::unchecked_cholesky(const Array& x, bool upper) {
  return triangular::factor_definite(x, upper, triangular::Failure::spreads);
}

Array linalg::cholesky_solve(const Array& factor, const Array& b, bool upper) {
  return triangular::solve_with_cholesky(factor, b, upper, triangular::Failure::raises);
}

Array bridge::unchecked_cholesky_solve(const Array& factor, const Array& b, bool upper) {
  return triangular::solve_with_cholesky(factor, b, upper, triangular::Failure::spreads);
}

linalg::LuFactors linalg::lu_factor(const Array& x) {
  const ops::OneCall whole;
  const ops::Matrices matrices("lu_factor", x);
  const auto [lu, pivots] = triangular::factor_stack("lu_factor", matrices);
  return {whole.finish(matrices.in_batch(lu)), whole.finish(matrices.in_batch(squeeze(pivots, {1})))};
}

Array linalg::lu_solve(const LuFactors& factors, const Array& b, bool adjoint) {
  return triangular::solve_with_lu(factors, b, adjoint, triangular::Failure::raises);
}

Array bridge::unchecked_lu_solve(const linalg::LuFactors& factors, const Array& b, bool adjoint) {
  return triangular::solve_with_lu(factors, b, adjoint, triangular::Failure::spreads);
}

Array linalg::solve_triangular(const Array& a, const Array& b, Triangle triangle) {
  return triangular::solve_with_triangle(a, b, triangle, triangular::Failure::raises);
}

Array bridge::unchecked_solve_triangular(const Array& a, const Array& b, linalg::Triangle triangle) {
  return triangular::solve_with_triangle(a, b, triangle, triangular::Failure::spreads);
}

Array linalg::solve(const Array& a, const Array& b) {
  const ops::OneCall whole;
  const triangular::Systems systems("solve", a, b);
  return whole.finish(systems.as_given(triangular::solve_stack("solve", systems.matrices, systems.sides)));
}

Array linalg::inv(const Array& x) {
  const ops::OneCall whole;
  const ops::Matrices matrices = ops::Matrices::square("inv", x);
  const Array identity = eye(matrices.rows(), {}, 0, {matrices.stack.dtype(), x.device()});
  return whole.finish(
      matrices.in_batch(triangular::solve_stack("inv", matrices, broadcast_to(identity, matrices.stack.shape()))));
}

Array linalg::det(const Array& x) {
  const ops::OneCall whole;
  const ops::Matrices matrices = ops::Matrices::square("det", x);
  return whole.finish(
      triangular::determinants("det", matrices.batch, triangular::factor_stack("det", matrices), false)[0]);
}

linalg::SignAndLog linalg::slogdet(const Array& x) {
  const ops::OneCall whole;
  const ops::Matrices matrices = ops::Matrices::square("slogdet", x);
  const std::vector<Array> both =
      triangular::determinants("slogdet", matrices.batch, triangular::factor_stack("slogdet", matrices), true);
  return {whole.finish(both[0]), whole.finish(both[1])};
}

Array bridge::det_of_factors(const linalg::LuFactors& factors) {
  return triangular::determinants_of_factors("det", factors, false)[0];
}

linalg::SignAndLog bridge::slogdet_of_factors(const linalg::LuFactors& factors) {
  const std::vector<Array> both = triangular::determinants_of_factors("slogdet", factors, true);
  return {both[0], both[1]};
}

Array bridge::pivoted_rows(const Array& pivots, int64_t rows) {
  constexpr const char* op = "lu_unpack";
  require(pivots.ndim() > 0 && pivots.dim(-1) <= rows, "{}: pivots of shape {} do not fit {} rows", op, pivots.shape(),
          rows);
  triangular::require_countable(op, rows);
  Shape shape(pivots.shape().begin(), pivots.shape().end() - 1);
  const int64_t count = layout::element_count(shape);
  shape.push_back(rows);
  Array in_order = broadcast_to(arange(rows, {int32, pivots.device()}), shape);
  if (pivots.size() == 0) return in_order;
  const std::vector operands{reshape(in_order, {count, rows, 1}), reshape(astype(pivots, int32), {count, 1, -1})};
  return reshape(
      triangular::record_update(op, triangular::ExchangesOp{}, operands, triangular::check_pivots(op, pivots, rows)),
      shape);
}

}  // namespace isobit
