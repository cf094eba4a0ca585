#include "ops/linalg/products.h"

#include "fusion/plan.h"
#include "math/ops.h"

namespace isobit::ops {
namespace {

using fusion::Term;
using runtime::Tensor;

/// The real parts of complex elements, or with 1 the imaginary ones.
Tensor part_of_each(const Tensor& x, int part) {
  Tensor parts{x.slot, part_dtype(x.dtype), x.view};
  parts.view.offset = 2 * x.view.offset + part;
  for (int64_t& stride : parts.view.strides) stride *= 2;
  return parts;
}

/// A product of real matrices, to which an epilogue is added term by term.
class RealProduct {
 public:
  /// The term that has the product's elements.
  static constexpr int sums = 2;

  RealProduct(const Tensor& c, const Tensor& a, const Tensor& b)
      : problem_{.shape = c.view.shape, .kept_rank = c.view.rank()}, dtype_(a.dtype) {
    problem_.shape.push_back(a.view.shape.back());
    const Term load{.kind = Term::Kind::load, .dtype = dtype_};
    problem_.add(load, operand_port(a, 1));
    problem_.add(load, operand_port(transposed(b), 2));
    Term product = term(Term::Kind::matmul, 0, 1);
    product.reduction = &math::sum_reduction;
    problem_.add(product);
  }

  int load(const Tensor& x) { return problem_.add(term(Term::Kind::load), port(x)); }
  int zero() { return problem_.add(term(Term::Kind::scalar), fusion::Constant()); }
  /// `left + sign * right`, for a sign of 1 or -1.
  int add(int left, int sign, int right) {
    Term sum = term(Term::Kind::apply, left, right);
    sum.op = &math::find_op(sign > 0 ? "add" : "subtract");
    return problem_.add(sum);
  }
  /// Stores `c + sign * value`, or with a sign of 0 the value alone.
  void finish(runtime::Plan& plan, const Tensor& to, const Tensor& c, int sign, int value) {
    const int result = sign == 0 ? value : add(load(c), sign, value);
    problem_.add(term(Term::Kind::store, result), port(to));
    fusion::plan_problem(plan, std::move(problem_));
  }

 private:
  Term term(Term::Kind kind, int first = -1, int second = -1) const {
    return {.kind = kind, .dtype = dtype_, .stage = fusion::Stage::result, .operands = {first, second, -1}};
  }
  static fusion::Port port(const Tensor& x) {
    Strides strides = x.view.strides;
    strides.push_back(0);
    return {x.slot, x.view.offset, strides};
  }
  /// The operand's last axis is k. The one of the result's axes that it lacks goes before its last `after`.
  static fusion::Port operand_port(const Tensor& x, int after) {
    Strides strides = x.view.strides;
    if (x.view.shape[0] == 1) strides[0] = 0;
    strides.insert(strides.end() - after, 0);
    return {x.slot, x.view.offset, strides};
  }

  fusion::Problem problem_;
  DType dtype_;
};

void plan_signed_product(runtime::Plan& plan, const Tensor& to, const Tensor& c, int sign, const Multiplicand& a,
                         const Multiplicand& b) {
  constexpr int sums = RealProduct::sums;
  if (c.size() == 0) return;
  const runtime::Plan::Scope scope(plan);
  if (a.matrices.size() == 0) return sign == 0 ? plan_zeros(plan, c) : void();
  if (!is_complex(c.dtype)) return RealProduct(c, a.matrices, b.matrices).finish(plan, to, c, sign, sums);

  const Tensor first = plan.temporary(c.view.shape, part_dtype(c.dtype));
  const auto of_parts = [&](int of_a, int of_b) {
    return RealProduct(c, part_of_each(a.matrices, of_a), part_of_each(b.matrices, of_b));
  };
  of_parts(0, 0).finish(plan, first, first, 0, sums);
  RealProduct real = of_parts(1, 1);
  real.finish(plan, part_of_each(to, 0), part_of_each(c, 0), sign,
              real.add(real.load(first), a.is_conjugated == b.is_conjugated ? -1 : 1, sums));
  of_parts(0, 1).finish(plan, first, first, 0, sums);
  RealProduct imag = of_parts(1, 0);
  const int loaded = imag.load(first);
  const int earlier = b.is_conjugated ? imag.add(imag.zero(), -1, loaded) : loaded;
  imag.finish(plan, part_of_each(to, 1), part_of_each(c, 1), sign, imag.add(earlier, a.is_conjugated ? -1 : 1, sums));
}

void plan_store(runtime::Plan& plan, fusion::Problem problem, const Tensor& to) {
  problem.add({.kind = Term::Kind::store, .dtype = to.dtype, .operands = {length(problem.terms) - 1, -1, -1}},
              {to.slot, to.view.offset, to.view.strides});
  // A map walks its axes in order, and should walk those of its store.
  Axes order = layout::axes_in_order(to.view.rank());
  std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return to.view.strides[axis]; });
  problem.permute(order);
  if (to.size() > 0) fusion::plan_problem(plan, std::move(problem));
}

}  // namespace

Tensor submatrix(const Tensor& x, Span rows, Span columns) {
  const auto& [shape, strides, offset] = x.view;
  return {x.slot,
          x.dtype,
          {{shape[0], rows.size(), columns.size()},
           strides,
           offset + rows.first * strides[1] + columns.first * strides[2]}};
}

Tensor transposed(const Tensor& x) {
  Tensor result = x;
  for (auto* list : {&result.view.shape, &result.view.strides}) std::swap(list->end()[-2], list->back());
  return result;
}

void plan_product(runtime::Plan& plan, const Tensor& c, const Multiplicand& a, const Multiplicand& b) {
  plan_signed_product(plan, c, c, 0, a, b);
}

void plan_add_product(runtime::Plan& plan, const Tensor& c, const Multiplicand& a, const Multiplicand& b) {
  plan_signed_product(plan, c, c, 1, a, b);
}

void plan_subtract_product(runtime::Plan& plan, const Tensor& c, const Multiplicand& a, const Multiplicand& b) {
  plan_signed_product(plan, c, c, -1, a, b);
}

void plan_difference(runtime::Plan& plan, const Tensor& to, const Tensor& c, const Multiplicand& a,
                     const Multiplicand& b) {
  a.matrices.size() == 0 ? plan_copy(plan, to, c) : plan_signed_product(plan, to, c, -1, a, b);
}

void plan_copy(runtime::Plan& plan, const Tensor& to, const Multiplicand& from) {
  const Tensor& x = from.matrices;
  const layout::View view = layout::broadcast(x.view, to.view.shape);
  fusion::Problem problem{.shape = to.view.shape, .kept_rank = to.view.rank()};
  problem.add({.kind = Term::Kind::load, .dtype = x.dtype}, {x.slot, view.offset, view.strides});
  if (from.is_conjugated && is_complex(x.dtype))
    problem.add({.kind = Term::Kind::apply, .dtype = x.dtype, .operands = {0, -1, -1}, .op = &math::find_op("conj")});
  plan_store(plan, std::move(problem), to);
}

void plan_zeros(runtime::Plan& plan, const Tensor& to) {
  // A scalar term is one word, so complex elements are filled part by part.
  if (is_complex(to.dtype)) {
    Tensor parts = part_of_each(to, 0);
    parts.view.shape.push_back(2);
    parts.view.strides.push_back(1);
    return plan_zeros(plan, parts);
  }
  fusion::Problem problem{.shape = to.view.shape, .kept_rank = to.view.rank()};
  problem.add({.kind = Term::Kind::scalar, .dtype = to.dtype}, fusion::Constant());
  plan_store(plan, std::move(problem), to);
}

}  // namespace isobit::ops
