#include "isobit/creation.h"
#include "isobit/linalg.h"
#include "ops/arguments.h"
#include "ops/linalg/matrices.h"
#include "ops/linalg/orthogonal/steps.h"
#include "ops/linalg/products.h"

namespace isobit {
namespace ops::orthogonal {
namespace {

/// The results are R, and perhaps Q.
struct FactorQr {
  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    const Tensor q = results.size() > 1 ? results[1] : Tensor();
    if (is_small(operands[0])) return plan_small_qr(plan, operands[0], q, results[0]);
    const Reflectors reflectors = plan_qr(plan, operands[0], results[0]);
    if (q.exists()) plan_form_reflectors(plan, reflectors, q);
  }
};

struct PackReflectors {
  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    const Reflectors reflectors = plan_qr(plan, operands[0], results[0]);
    const Shape& shape = reflectors.vectors.view.shape;
    const Tensor left = submatrix(results[0], {0, shape[1]}, {0, shape[2]});
    plan_below_diagonal(plan, left, reflectors.vectors, left);
    plan_copy(plan, results[1], reflectors.taus);
  }
};

struct FormReflectors {
  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    plan_form_reflectors(plan, plan_unpack_reflectors(plan, operands[0], operands[1]), results[0]);
  }
};

struct ApplyReflectors {
  bool is_adjoint;

  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    plan_copy(plan, results[0], operands[2]);
    plan_apply_reflectors(plan, plan_unpack_reflectors(plan, operands[0], operands[1]), results[0], is_adjoint);
  }
};

/// Results of the operand's dtype, in its batch. `shapes` are those of one matrix's.
std::vector<Array> record_for(const Matrices& a, std::string name, graph::OpAttributes attributes,
                              const std::vector<Shape>& shapes, std::vector<graph::Ref> more_operands = {}) {
  graph::Op op{std::move(name), {}, std::move(attributes)};
  for (Shape shape : shapes) {
    shape.insert(shape.begin(), a.count());
    check_shape(op.name, shape);
    op.results.push_back({shape, a.stack.dtype()});
  }
  more_operands.insert(more_operands.begin(), a.stack.impl());
  std::vector<Array> results;
  for (const graph::Ref& result : graph::record(std::move(op), std::move(more_operands), a.stack.device().impl()))
    results.push_back(a.in_batch(Array(result)));
  return results;
}

Array zeros_for(const Matrices& a, Shape shape) {
  shape.insert(shape.begin(), a.count());
  return a.in_batch(zeros(shape, {a.stack.dtype(), a.stack.device()}));
}

/// The product of no reflectors.
Array identity_for(const Matrices& a, int64_t columns) {
  return a.in_batch(
      broadcast_to(eye(a.rows(), columns, 0, {a.stack.dtype(), a.stack.device()}), {a.count(), a.rows(), columns}));
}

/// The taus as (count, k).
Array checked_taus(std::string_view op, const Matrices& a, const Array& taus) {
  check_same_device(op, a.stack.device(), taus.device());
  require<TypeError>(taus.dtype() == a.stack.dtype(), "{}: the reflectors are {} but tau is {}; give them one dtype",
                     op, a.stack.dtype(), taus.dtype());
  require(taus.ndim() > 0 && Shape(taus.shape().begin(), taus.shape().end() - 1) == a.batch &&
              taus.dim(-1) <= std::min(a.rows(), a.columns()),
          "{}: tau has shape {}, but needs the batch {} and then at most {} elements", op, taus.shape(), a.batch,
          std::min(a.rows(), a.columns()));
  return reshape(taus, {a.count(), taus.dim(-1)});
}

}  // namespace
}  // namespace ops::orthogonal

namespace orthogonal = ops::orthogonal;

linalg::PackedReflectors linalg::packed_qr(const Array& x) {
  const ops::Matrices a("geqrf", x);
  const Shape whole{a.rows(), a.columns()};
  const Shape taus{std::min(a.rows(), a.columns())};
  if (x.size() == 0) return {orthogonal::zeros_for(a, whole), orthogonal::zeros_for(a, taus)};
  const std::vector<Array> results = orthogonal::record_for(a, "geqrf", orthogonal::PackReflectors{}, {whole, taus});
  return {results[0], results[1]};
}

Array linalg::householder_product(const PackedReflectors& reflectors) {
  constexpr std::string_view op = "householder_product";
  const ops::Matrices a(op, reflectors.packed);
  require(a.rows() >= a.columns(), "{}: the shape {} has more columns than rows; pass only the first {}", op,
          reflectors.packed.shape(), a.rows());
  const Array taus = orthogonal::checked_taus(op, a, reflectors.taus);
  if (taus.size() == 0) return orthogonal::identity_for(a, a.columns());
  return orthogonal::record_for(a, std::string(op), orthogonal::FormReflectors{}, {{a.rows(), a.columns()}},
                                {taus.impl()})[0];
}

Array linalg::apply_reflectors(const PackedReflectors& reflectors, const Array& c, bool is_adjoint) {
  constexpr std::string_view op = "ormqr";
  const ops::Matrices a(op, reflectors.packed);
  const ops::Matrices other(op, c);
  const Array taus = orthogonal::checked_taus(op, a, reflectors.taus);
  ops::check_same_device(op, a.stack.device(), c.device());
  require<TypeError>(c.dtype() == taus.dtype(),
                     "{}: the reflectors are {} but the other matrices {}; give them one dtype", op, taus.dtype(),
                     c.dtype());
  require(other.batch == a.batch && other.rows() == a.rows(),
          "{}: reflectors of shape {} cannot multiply the shape {}; the batch and the rows must agree", op,
          reflectors.packed.shape(), c.shape());
  if (taus.size() == 0 || c.size() == 0) return c;
  return orthogonal::record_for(a, std::string(op), orthogonal::ApplyReflectors{is_adjoint},
                                {{other.rows(), other.columns()}}, {taus.impl(), other.stack.impl()})[0];
}

linalg::QrFactors linalg::qr(const Array& x, bool complete) {
  const ops::Matrices a("qr", x);
  const int64_t inner = complete ? a.rows() : std::min(a.rows(), a.columns());
  if (x.size() == 0) return {orthogonal::identity_for(a, inner), orthogonal::zeros_for(a, {inner, a.columns()})};
  const std::vector<Array> results =
      orthogonal::record_for(a, "qr", orthogonal::FactorQr{}, {{inner, a.columns()}, {a.rows(), inner}});
  return {results[1], results[0]};
}

Array linalg::qr_triangle(const Array& x) {
  const ops::Matrices a("qr", x);
  const Shape shape{std::min(a.rows(), a.columns()), a.columns()};
  if (x.size() == 0) return orthogonal::zeros_for(a, shape);
  return orthogonal::record_for(a, "qr", orthogonal::FactorQr{}, {shape})[0];
}

}  // namespace isobit
