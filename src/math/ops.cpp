#include "math/ops.h"

#include <algorithm>
#include <array>

#include "math/cast.h"

namespace isobit::math {
namespace {

template <class T>
T call(const Builders<T>& build, const T& a, const T& b, const T& c) {
  if (const auto* unary = std::get_if<1>(&build)) return (*unary)(a);
  if (const auto* binary = std::get_if<2>(&build)) return (*binary)(a, b);
  return std::get<3>(build)(a, b, c);
}

template <class T>
T same(T x) {
  return x;
}

}  // namespace

const ElementwiseOp astype_op{"astype", {}, Domain::all, same<Value>, same<Number>, 4};
const ElementwiseOp view_op{"view", {}, Domain::all, same<Value>, {}, 1};
const ElementwiseOp copy_op{"copy", {}, Domain::all, same<Value>, same<Number>, 1};
const ElementwiseOp complex_op{
    "complex", {}, Domain::all, {}, [](Number a, Number b) { return Number{a.real, b.real}; }, 0};

bool ElementwiseOp::takes(DType dtype) const {
  if (is_complex(dtype)) return build_complex.index() > 0;
  if (dtype == bool_) return domain == Domain::all || domain == Domain::no_float;
  return is_integer(dtype) || domain == Domain::all || domain == Domain::no_bool;
}

int ElementwiseOp::cost_in(DType dtype) const {
  // This is the cost of widening the operands and rounding the result.
  constexpr int conversions = 5;
  if (is_complex(dtype)) return 6 * cost;
  return cost + (is_narrow_float(dtype) ? conversions : 0);
}

Number apply(const ElementwiseOp& op, std::span<const Number> operands, DType result) {
  if (&op == &view_op) return {bitcast(operands[0].real, result)};
  int lanes = 1;
  for (const Number& x : operands) lanes = std::max(lanes, x.real.lanes());
  const auto prepare = [&](Value x) {
    return splat(op.rule.computes ? cast(x, x.dtype() == bool_ ? uint8 : widened(x.dtype())) : x, lanes);
  };
  std::array<Number, 3> inputs;
  std::ranges::transform(operands, inputs.begin(), [&](const Number& x) { return per_part(prepare, x); });
  const auto& [a, b, c] = inputs;
  if (!is_complex(result) && std::ranges::none_of(operands, &Number::is_complex)) {
    return {cast(call(op.build, a.real, b.real, c.real), result)};
  }
  const Number value = call(op.build_complex, a, b, c);
  return cast(op.rule.computes && value.is_complex() ? per_part(ir::canonical, value) : value, result);
}

}  // namespace isobit::math
