#include "lang/record/precision.h"
#include "lang/record/recorder.h"
#include "math/ops.h"

// Comparisons between integers and floats. What the host can work out it does, so that a Python float beside integers
// needs no float64 on the device.
namespace isobit::lang {
namespace {

using math::ElementwiseOp;

/// Gives the same number, but no longer weak. A bool becomes a uint8.
Value as_element(const Value& x) { return astype(x, x.dtype() == bool_ ? uint8 : x.dtype()); }

Value compare_elements(const ElementwiseOp& op, const Value& a, const Value& b) {
  if (is_float(a.dtype())) return compare_elements(math::mirrored(op), b, a);
  const DType dtype = widened(b.dtype());
  const bool is_weak = a.is_weak() && b.is_weak();
  const Value integer = as_element(a);
  const Value real = astype(b, dtype);
  if (math::holds_exactly(dtype, a.dtype())) return apply_as(op, {astype(integer, dtype), real}, bool_, is_weak);
  return apply_as(op, {apply_as(math::difference_op, {integer, real}, dtype), astype(0, dtype)}, bool_, is_weak);
}

/// The host finds the number's neighbour in the dtype of `x`. Comparing `x` with that decides, unless they are equal.
Value compare_with_number(const ElementwiseOp& op, const Value& x, const Value& number) {
  const Value own = as_element(x);
  const Value neighbour = astype(as_element(number), own.dtype());
  const Value ordinary = apply("where", {apply("equal", {own, neighbour}), compare_elements(op, neighbour, number),
                                         apply(op.name, {own, neighbour})});
  if (!is_float(number.dtype())) return ordinary;
  return apply("where", {apply("isnan", {number}), std::string_view(op.name) == "not_equal", ordinary});
}

Value compare_complex(const ElementwiseOp& op, const Value& integer, const Value& z) {
  const char* join = std::string_view(op.name) == "equal" ? "logical_and" : "logical_or";
  return apply(join, {apply(op.name, {integer, apply("real", {z})}), apply(op.name, {apply("imag", {z}), 0.0})});
}

/// If only one operand is weak, it is `b`.
Value compare_ordered(const ElementwiseOp& op, const Value& a, const Value& b) {
  const Statement second = statement_of(b);
  if (second.is_weak && second.kind == Kind::number && !statement_of(a).is_host) {
    const Value own = as_element(a);
    const math::Comparison exact = math::in_own_dtype(op, own.dtype(), second.number);
    return apply(exact.op.name, {own, exact.bound});
  }
  if (is_complex(a.dtype())) return compare_complex(op, b, a);
  if (is_complex(b.dtype())) return compare_complex(op, a, b);
  if (!second.is_weak || statement_of(a).is_host) return compare_elements(op, a, b);
  if (second.is_host) return compare_with_number(op, a, b);
  const auto is_host = [&](int position) { return statement_of(value_of(second.operands[position])).is_host; };
  if (!second.is("where") || !is_host(1) || !is_host(2)) return compare_elements(op, a, b);
  const auto arm = [&](int position) { return compare_with_number(op, a, value_of(second.operands[position])); };
  return apply("where", {value_of(second.operands[0]), arm(1), arm(2)});
}

}  // namespace

std::optional<Value> compare_kinds(std::string_view op, const std::vector<Value>& operands) {
  const ElementwiseOp& own = math::find_op(op);
  if (!math::is_comparison(own)) return std::nullopt;
  const auto weakness = [](const Value& x) { return !x.is_weak() ? 0 : statement_of(x).is_host ? 2 : 1; };
  const bool swaps = weakness(operands[0]) > weakness(operands[1]);
  const Value& a = operands[swaps ? 1 : 0];
  const Value& b = operands[swaps ? 0 : 1];
  const Statement second = statement_of(b);
  // An integer past 64 bits has a float's dtype, but is not that float.
  const bool is_big = second.is_weak && second.kind == Kind::number && !statement_of(a).is_host &&
                      std::holds_alternative<Scalar::BigInteger>(second.number.value());
  if (!math::mixes_kinds(own, a.dtype(), b.dtype()) && !(is_big && own.takes(a.dtype()))) return std::nullopt;
  return compare_ordered(swaps ? math::mirrored(own) : own, a, b);
}

}  // namespace isobit::lang
