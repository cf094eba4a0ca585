#include "isobit/elementwise.h"

#include <algorithm>
#include <span>

#include "ops/arguments.h"

namespace isobit {
namespace {

using math::ElementwiseOp;
using math::Rule;

DType common_dtype(const ElementwiseOp& op, std::span<const Operand> values) {
  // Bool is the dtype, and false the number, that promotion leaves out of account.
  std::array<DType, 3> dtypes{bool_, bool_, bool_};
  std::array<Scalar, 3> scalars{false, false, false};
  for (int i = 0; i < length(values); ++i) {
    if (const auto* array = std::get_if<Array>(&values[i])) {
      dtypes[i] = array->dtype();
    } else {
      scalars[i] = std::get<Scalar>(values[i]);
    }
  }
  return detail::common_dtype(op.name, dtypes, scalars);
}

struct Dtypes {
  /// What a scalar has to fit.
  DType common;
  /// What the operands are cast to.
  DType operand;
  DType scalar;
  DType result;
};

Dtypes choose_dtypes(const ElementwiseOp& op, std::span<const Operand> values) {
  if (op.rule == Rule::logical) return {bool_, bool_, bool_, bool_};
  const DType common = common_dtype(op, values);
  const DType operand = op.rule == Rule::to_float && !is_float(common) ? float32 : common;
  require<TypeError>(op.domain != math::Domain::no_bool || operand != bool_,
                     "{}: does not take bool; use a logical op, or cast with astype", op.name);
  require<TypeError>(op.domain != math::Domain::no_float64 || operand != float64,
                     "{}: does not take float64; cast to float32 with astype", op.name);
  const bool is_arithmetic = op.rule == Rule::arithmetic || op.rule == Rule::to_float;
  return {common, operand, is_arithmetic ? widened(operand) : operand, op.rule == Rule::compare ? bool_ : operand};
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
    require<DeviceError>(array->device() == first->device(),
                         "{}: the operands are on {} and {}; move one with to_device", op.name, first->device().name(),
                         array->device().name());
    if (array->shape() != shape) shape = ops::broadcast_together(op.name, shape, array->shape());
  }
  if (first == nullptr) fail<TypeError>("{}: needs at least one array; make one with asarray", op.name);

  const int conditions = op.rule == Rule::choose ? 1 : 0;
  const Dtypes dtypes = choose_dtypes(op, operands.subspan(conditions));
  std::vector<graph::Ref> refs;
  refs.reserve(operands.size());
  for (const Operand& operand : operands) {
    const bool is_condition = length(refs) < conditions;
    if (const auto* scalar = std::get_if<Scalar>(&operand)) {
      if (is_integer(dtypes.common) && !is_condition) encode(op.name, *scalar, dtypes.common);
      const DType dtype = is_condition ? bool_ : dtypes.scalar;
      refs.push_back(graph::constant({}, dtype, encode(op.name, *scalar, dtype), first->device().impl()));
    } else {
      refs.push_back(graph::cast(std::get<Array>(operand).impl(), is_condition ? bool_ : dtypes.operand));
    }
    if (refs.back().view.shape != shape) refs.back().view = layout::broadcast(refs.back().view, shape);
  }
  return Array(graph::apply(op, std::move(refs), dtypes.result));
}

}  // namespace

std::vector<detail::ElementwiseInfo> detail::elementwise_ops() {
  std::vector<ElementwiseInfo> infos;
  for (const ElementwiseOp& op : math::elementwise_ops()) infos.push_back({op.name, op.arity(), op.summary});
  return infos;
}

DType detail::common_dtype(std::string_view op, std::span<const DType> dtypes, std::span<const Scalar> scalars) {
  // Floats go first, so that the order of the operands has no say in whether integers clash.
  const auto first_float = std::ranges::find_if(dtypes, is_float);
  DType common = first_float != dtypes.end() ? *first_float : bool_;
  for (const DType dtype : dtypes) {
    const std::optional<DType> both = promote(common, dtype);
    if (!both) fail<TypeError>("{}: no dtype holds both {} and {}; cast one with astype", op, common, dtype);
    common = *both;
  }
  for (const Scalar& scalar : scalars) common = promote(common, scalar);
  return common;
}

Array detail::apply(std::string_view op, std::initializer_list<Operand> operands) {
  return isobit::apply(math::find_op(op), operands);
}

Array& detail::apply_in_place(std::string_view op, Array& x, const Operand& y) {
  Array result = apply(op, {x, y});
  require(result.shape() == x.shape(), "{}: an in-place result of shape {} cannot replace an array of shape {}", op,
          result.shape(), x.shape());
  require<TypeError>(result.dtype() == x.dtype(),
                     "{}: an in-place result of {} cannot replace an array of {}; cast with astype", op, result.dtype(),
                     x.dtype());
  graph::run_readers_before_update(x.impl().node, *result.impl().node);
  return x = std::move(result);
}

Array astype(const Array& x, DType dtype) { return Array(graph::cast(x.impl(), dtype)); }

}  // namespace isobit
