#include "ops/linalg/orthogonal/steps.h"
#include "ops/linalg/products.h"

namespace isobit::ops::orthogonal {
namespace {

/// With G = Vᴴ V, T[i, i] is tau_i, and T[i, j] is -tau_j Σ T[i, l] G[l, j] over i ≤ l < j. A group takes a row of T,
/// and extends all its chains by each element as that becomes known.
struct TriangleRows {
  DType dtype;
  int lanes;
  /// No T has more rows.
  int side;
  StackArgument gram;
  StackArgument taus;
  StackArgument triangle;
  Argument size;

  void build(KernelBuilder& builder) const {
    constexpr int rows_ahead = 8;
    const Value matrix = builder.group() / builder.argument(size);
    const Value i = convert(builder.group() % builder.argument(size), int32);
    const Value end = builder.argument(size, int32);
    const MatrixAccess products(builder, gram, dtype, matrix);
    const MatrixAccess factors(builder, taus, dtype, matrix);
    const MatrixAccess result(builder, triangle, dtype, matrix);
    const NumberScratch chains(builder, dtype, side);
    const Value own = builder.thread() * lanes;
    const int step = builder.threads() * lanes;

    builder.for_range(own, end, step, [&](Value j) {
      chains.store(j, zero_of(builder, dtype, lanes));
      result.store(i, j, zero_of(builder, dtype, lanes), i - j);
      for (int ahead = 0; ahead < rows_ahead; ++ahead) products.prefetch(i + ahead, j);
    });
    builder.for_range(i, end, 1, [&](Value l) {
      meet(builder);
      const Number tau = factors.load(l.like(0), l);
      const Number element = select_number(l == i, tau, -tau * chains.load(l));
      result.store(i, l, element, own == 0);
      builder.for_range(((l + 1) & -lanes) + own, end, step, [&](Value j) {
        if (builder.is_gpu()) products.prefetch(l + rows_ahead, j);
        chains.store(j, multiply_add(element, products.load(l, j, end - j, lanes), chains.load(j, lanes)));
      });
    });
  }
};

}  // namespace

void plan_triangle(Plan& plan, const Tensor& triangle, const Tensor& vectors, const Tensor& taus) {
  const Plan::Scope scope(plan);
  const Shape& shape = triangle.view.shape;
  const Tensor gram = plan.temporary(shape, triangle.dtype);
  plan_product(plan, gram, adjoint(vectors), vectors);
  const int side = shape[1] <= panel_width ? panel_width : widest_block;
  LaunchBuilder launch(plan, "reflector_triangle", shape[0] * shape[1], triangle.size() * shape[1] / 32);
  launch.group_size = std::min(side, plan.target.max_group_size);
  launch.finish(TriangleRows{.dtype = triangle.dtype,
                             .lanes = row_lanes(plan.target, triangle.dtype),
                             .side = side,
                             .gram = pass_stack(launch, gram, false),
                             .taus = pass_stack(launch, taus, false),
                             .triangle = pass_stack(launch, triangle, true),
                             .size = launch.pass(shape[1])});
}

}  // namespace isobit::ops::orthogonal
