#include "isobit/elementwise.h"

#include <algorithm>
#include <span>

#include "bridge/arrays.h"
#include "bridge/elements.h"
#include "graph/direct/direct.h"
#include "graph/number_limits.h"
#include "math/ops.h"
#include "ops/arguments.h"

namespace isobit {
namespace {

using math::ElementwiseOp;

math::Dtypes choose_dtypes(const ElementwiseOp& op, std::span<const Operand> values) {
  // Unused places hold bool and false, which have no effect on promotion.
  std::array<DType, 3> dtypes{bool_, bool_, bool_};
  std::array<Scalar, 3> scalars{false, false, false};
  for (int i = 0; i < std::min(length(values), length(scalars)); ++i) {
    if (const auto* array = std::get_if<Array>(&values[i])) {
      dtypes[i] = array->dtype();
    } else {
      scalars[i] = std::get<Scalar>(values[i]);
    }
  }
  return math::choose_dtypes(op, dtypes, scalars);
}

Array apply(const ElementwiseOp& op, std::span<const Operand> operands);
Array apply(const ElementwiseOp& op, const Operand& a, const Operand& b) { return isobit::apply(op, std::array{a, b}); }

graph::Ref spread(graph::Ref x, const Shape& shape) {
  if (x.view.shape != shape) x.view = layout::broadcast(x.view, shape);
  return x;
}

/// A comparison between an integer and a float, at least one of them an array. The result has `shape`.
Array compare_exactly(const ElementwiseOp& op, const Operand& a, const Operand& b, const Shape& shape) {
  const auto* x = std::get_if<Array>(&a);
  const auto* y = std::get_if<Array>(&b);
  if (x == nullptr || (y != nullptr && is_inexact(x->dtype()))) return compare_exactly(math::mirrored(op), b, a, shape);
  if (y == nullptr) {
    const Array own = x->dtype() == bool_ ? astype(*x, uint8) : *x;
    const math::Comparison exact = math::in_own_dtype(op, own.dtype(), std::get<Scalar>(b));
    return apply(exact.op, own, exact.bound);
  }
  if (is_complex(y->dtype())) {
    const Array reals = apply(op, *x, real(*y));
    return std::string_view(op.name) == "equal" ? reals & (imag(*y) == 0.0) : reals | (imag(*y) != 0.0);
  }
  const DType dtype = widened(y->dtype());
  if (math::holds_exactly(dtype, x->dtype())) return apply(op, astype(*x, dtype), *y);
  return apply(
      op, Array(graph::apply(math::difference_op, {spread(x->impl(), shape), spread(y->impl(), shape)}, dtype)), 0.0);
}

/// The powers that are defined to be products: a real number to the scalar 2, and a complex one to an integer or to a
/// whole scalar. `ready` holds the operands as `pow` would take them.
std::optional<graph::Ref> power_by_products(const std::vector<graph::Ref>& ready, const Operand& exponent,
                                            DType dtype) {
  const auto square = [&] { return graph::apply(math::find_op("square"), {ready[0]}, dtype); };
  const auto by_products = [&](const graph::Ref& count) {
    return graph::apply(math::whole_power_op, {ready[0], spread(count, ready[0].view.shape)}, dtype);
  };
  if (const auto* counts = std::get_if<Array>(&exponent)) {
    if (!is_complex(dtype) || is_inexact(counts->dtype())) return std::nullopt;
    return by_products(counts->impl());
  }
  if (!is_complex(dtype)) {
    const graph::Node& rounded = *ready[1].node;
    if (rounded.value.varying >= 0) detail::note_number_read(rounded.value.varying);
    return rounded.value.bits == encode("pow", 2, rounded.dtype) ? std::optional(square()) : std::nullopt;
  }
  const std::optional<Scalar> whole = math::whole_exponent(std::get<Scalar>(exponent), dtype);
  if (!whole) return std::nullopt;
  const DType counting = math::weak_dtype(*whole);
  const uint64_t count = encode("pow", *whole, counting);
  return count == 2 ? square() : by_products(graph::constant({}, counting, {count}, ready[0].node->device));
}

graph::Ref constant_operand(const ElementwiseOp& op, const Scalar& number, const math::Dtypes& dtypes,
                            bool is_condition, runtime::Device& device) {
  if (is_integer(dtypes.common) && !is_condition) graph::NumberLimits::require_fit(op.name, number, dtypes.common);
  const DType dtype = is_condition ? bool_ : dtypes.scalar;
  if (dtypes.is_by_default) graph::NumberLimits::require_default_holds(op.name, number, dtype);
  return graph::constant(op.name, {}, dtype, number, device);
}

/// A complex division is quicker, with the same bits, if its divisor is left real.
math::Dtypes for_last_operand(const ElementwiseOp& op, const Operand& last, math::Dtypes dtypes) {
  static const ElementwiseOp& divide = math::find_op("divide");
  if (&op == &divide && is_complex(dtypes.operand) && !is_complex(ops::dtype_alone(last)))
    dtypes.operand = dtypes.scalar = part_dtype(dtypes.operand);
  return dtypes;
}

Array apply(const ElementwiseOp& op, std::span<const Operand> operands) {
  require<TypeError>(length(operands) == op.arity(), "{}: takes {} operands, not {}", op.name, op.arity(),
                     operands.size());
  const Array* first = nullptr;
  Shape shape;
  for (const Operand& operand : operands) {
    const auto* array = std::get_if<Array>(&operand);
    if (array == nullptr) continue;
    if (first == nullptr) {
      first = array;
      shape = array->shape();
    }
    ops::check_same_device(op.name, first->device(), array->device());
    if (array->shape() != shape) shape = ops::broadcast_together(op.name, shape, array->shape());
  }
  if (first == nullptr) fail<TypeError>("{}: needs at least one array; make one with asarray", op.name);

  if (math::is_comparison(op) && math::mixes_kinds(op, ops::dtype_alone(operands[0]), ops::dtype_alone(operands[1])))
    return compare_exactly(op, operands[0], operands[1], shape);

  const int conditions = op.rule.has_condition ? 1 : 0;
  const math::Dtypes dtypes = choose_dtypes(op, operands.subspan(conditions));
  if (dtypes.is_by_default) ops::check_dtype(op.name, dtypes.operand, first->device().impl());
  std::vector<graph::Ref> refs;
  refs.reserve(operands.size());
  for (const Operand& operand : operands) {
    const bool is_condition = length(refs) < conditions;
    const math::Dtypes own = &operand == &operands.back() ? for_last_operand(op, operand, dtypes) : dtypes;
    if (const auto* scalar = std::get_if<Scalar>(&operand)) {
      refs.push_back(constant_operand(op, *scalar, own, is_condition, first->device().impl()));
    } else {
      refs.push_back(graph::cast(std::get<Array>(operand).impl(), is_condition ? bool_ : own.operand));
    }
    if (refs.back().view.shape != shape) refs.back().view = layout::broadcast(refs.back().view, shape);
  }
  static const ElementwiseOp& pow = math::find_op("pow");
  if (&op == &pow) {
    if (const auto product = power_by_products(refs, operands[1], dtypes.result)) return Array(*product);
  }
  return Array(graph::apply(op, std::move(refs), dtypes.result));
}

}  // namespace

const ElementwiseOp& bridge::find_op(std::string_view name) { return math::find_op(name); }

Array bridge::apply(const ElementwiseOp& op, std::span<const Operand> operands) { return isobit::apply(op, operands); }

std::optional<Array> bridge::fold_elements(const ElementwiseOp& op, const Array& a, const Array& b) {
  const graph::Ref& left = a.impl();
  const graph::Ref& right = b.impl();
  if (left.view.rank() > 0 || right.view.rank() > 0 || &left.node->device != &right.node->device) return std::nullopt;
  const std::array dtypes{left.node->dtype, right.node->dtype};
  const math::Dtypes chosen = math::choose_dtypes(op, dtypes, {});
  if (chosen.operand != dtypes[0] || chosen.operand != dtypes[1]) return std::nullopt;
  auto result = graph::folded(op, std::array<const graph::Node*, 2>{left.node.get(), right.node.get()}, chosen.result);
  if (result == nullptr) return std::nullopt;
  return Array(graph::Ref{std::move(result), {}});
}

std::vector<bridge::ElementwiseInfo> bridge::elementwise_ops() {
  std::vector<ElementwiseInfo> infos;
  for (const ElementwiseOp& op : math::elementwise_ops()) {
    if (op.summary != nullptr) infos.push_back({op.name, op.arity(), op.summary});
  }
  return infos;
}

DType bridge::common_dtype(std::string_view op, std::span<const DType> dtypes, std::span<const Scalar> scalars) {
  return math::common_dtype(op, dtypes, scalars);
}

Array detail::apply(std::string_view op, std::initializer_list<Operand> operands) {
  return isobit::apply(math::find_op(op), operands);
}

Array& detail::apply_in_place(std::string_view op, Array& x, const Operand& y) {
  Array result = apply(op, {x, y});
  return bridge::assign_in_place(op, x, std::move(result));
}

Array& bridge::assign_in_place(std::string_view op, Array& x, Array result) {
  require(result.shape() == x.shape(), "{}: an in-place result of shape {} cannot replace an array of shape {}", op,
          result.shape(), x.shape());
  require<TypeError>(result.dtype() == x.dtype(),
                     "{}: an in-place result of {} cannot replace an array of {}; cast with astype", op, result.dtype(),
                     x.dtype());
  graph::run_readers_before_update(x.impl().node, *result.impl().node);
  return x = std::move(result);
}

Array astype(const Array& x, DType dtype) {
  ops::check_cast("astype", x.dtype(), dtype);
  ops::check_dtype("astype", dtype, x.device().impl());
  return Array(graph::cast(x.impl(), dtype));
}

Array clip(const Array& x, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  // The ops are copied under the name of `clip`, so that errors carry it.
  static const auto renamed = [](std::string_view name) {
    ElementwiseOp op = math::find_op(name);
    op.name = "clip";
    return op;
  };
  static const ElementwiseOp at_most = renamed("minimum");
  static const ElementwiseOp at_least = renamed("maximum");
  const Array capped = isobit::apply(at_most, std::array<Operand, 2>{x, max.value_or(x)});
  const Array clipped = min ? isobit::apply(at_least, std::array<Operand, 2>{capped, *min}) : capped;
  return math::clip_keeps(x.dtype(), clipped.dtype()) ? astype(clipped, x.dtype()) : clipped;
}

}  // namespace isobit
