#include <utility>

#include "lang/recorder.h"
#include "layout/view.h"
#include "math/promotion.h"

namespace isobit::lang {
namespace {

/// Past this, keeping a tile is cheaper than computing it again.
constexpr int most_generating_cost = 64;

/// A number of the kind that a weak value has.
Scalar stand_in(DType weak) {
  if (is_complex(weak)) return std::complex<double>();
  return is_float(weak) ? Scalar(0.0) : is_integer(weak) ? Scalar(0) : Scalar(false);
}

/// Weak values compute as Python's numbers do, but in 64 bits.
math::Dtypes weak_dtypes(const math::ElementwiseOp& op, std::span<const Value> values) {
  DType common = op.rule.computes ? int64 : bool_;
  for (const Value& value : values) common = std::max(common, value.dtype());
  if (op.rule.operands == math::Rule::Operands::inexact) common = std::max(common, float64);
  return math::choose_dtypes(op, {&common, 1}, {});
}

math::Dtypes strong_dtypes(const math::ElementwiseOp& op, std::span<const Value> values) {
  SmallVector<DType> dtypes;
  std::vector<Scalar> scalars;
  for (const Value& value : values)
    value.is_weak() ? scalars.push_back(stand_in(value.dtype())) : dtypes.push_back(value.dtype());
  return math::choose_dtypes(op, dtypes, scalars);
}

void require_fit(std::string_view op, const Statement& weak, Id id, DType dtype) {
  if (weak.kind == Kind::number) {
    encode_parts(op, weak.number, dtype);
  } else if (is_integer(weak.dtype) && is_integer(dtype) && weak.dtype != dtype) {
    Recorder::current().program().must_fit.emplace_back(id, dtype);
  }
}

Value cast(std::string_view op, const Value& x, DType dtype) {
  const Statement own = statement_of(x);
  if (own.dtype == dtype && !own.is_weak) return x;
  math::check_cast(op, own.dtype, dtype);
  if (own.is_weak) require_fit(op, own, id_of(x), dtype);
  if (own.is_weak && own.kind == Kind::number)
    return append({.kind = Kind::number, .dtype = dtype, .number = own.number, .is_host = true});
  const auto is_host = [&](int position) { return statement_of(value_of(own.operands[position])).is_host; };
  if (own.is_weak && !own.is_host && own.is("where") && is_host(1) && is_host(2)) {
    // Rounding the arms on the host spares the device any float64.
    const auto arm = [&](int position) { return cast(op, value_of(own.operands[position]), dtype); };
    return apply_as(*own.op, {value_of(own.operands[0]), arm(1), arm(2)}, dtype);
  }
  return apply_as(math::astype_op, {x}, dtype);
}

/// Adding 0 or multiplying by 1 is left out, and the operands are ordered, so that equal indices are one statement.
std::optional<Value> simplify_integer(const math::ElementwiseOp& op, std::vector<Value>& operands) {
  const std::string_view name = op.name;
  if (name != "add" && name != "multiply") return std::nullopt;
  for (const int side : {0, 1}) {
    if (literal_integer(operands[side]) == (name == "add" ? 0 : 1)) return operands[1 - side];
  }
  std::ranges::sort(operands, {}, id_of);
  return std::nullopt;
}

/// Broadcasts the tiles among the operands, and gives the result its layout.
void shape_result(Statement& result, std::vector<Value>& operands) {
  Shape shape;
  for (const Value& operand : operands) {
    const std::optional<Shape> both = layout::broadcast_shapes(shape, operand.shape());
    if (!both)
      fail("{}: tiles of {} and {} do not broadcast; from the right, sizes must be equal or 1", result.op->name, shape,
           operand.shape());
    shape = *both;
  }
  if (shape.empty()) return;
  result.placement = choose_placement(result.op->name, shape, result.dtype);
  int cost = result.op->cost;
  for (Value& operand : operands) {
    if (operand.shape().empty()) continue;
    operand = tile::broadcast_to(operand, shape);
    const Statement own = statement_of(operand);
    cost += own.is_generated() ? own.generating_cost : most_generating_cost + 1;
    if (own.is_anchored && !std::exchange(result.is_anchored, true)) result.placement = own.placement;
  }
  result.generating_cost = cost <= most_generating_cost ? cost : -1;
}

}  // namespace

Handle Value::literal(const Scalar& number) {
  return append({.kind = Kind::number,
                 .dtype = math::weak_dtype(number),
                 .number = number,
                 .is_weak = true,
                 .is_host = true})
      .handle();
}

DType Value::dtype() const { return Recorder::current().program()[id_of(*this)].dtype; }
Shape Value::shape() const { return Recorder::current().program()[id_of(*this)].shape(); }
bool Value::is_weak() const { return Recorder::current().program()[id_of(*this)].is_weak; }

std::optional<int64_t> literal_integer(const Value& value) {
  const Statement own = statement_of(value);
  if (own.kind != Kind::number || !is_integer(own.dtype)) return std::nullopt;
  const auto integer = static_cast<int64_t>(extend(encode("kernel", own.number, own.dtype), own.dtype));
  return own.dtype == uint64 && integer < 0 ? std::nullopt : std::optional(integer);
}

Value settled(const Value& value) {
  return value.is_weak() ? astype(value, default_dtype(stand_in(value.dtype()))) : value;
}

Value as_index(std::string_view op, const Value& value) {
  require<TypeError>(value.shape().empty(), "{}: takes integers, not a tile; for a block of an array, use tile.load",
                     op);
  require<TypeError>(is_integer(value.dtype()), "{}: takes integers, not {}; cast with astype", op, value.dtype());
  return value.dtype() == int64 ? value : cast(op, value, int64);
}

Value apply_as(const math::ElementwiseOp& op, std::vector<Value> operands, DType dtype, bool is_weak) {
  Statement result{.kind = Kind::apply, .dtype = dtype, .op = &op};
  shape_result(result, operands);
  if (is_integer(dtype) && !is_weak) {
    if (const auto simpler = simplify_integer(op, operands)) return *simpler;
  }
  result.operands = ids_of(operands);
  result.is_host = std::ranges::all_of(operands, [](const Value& operand) { return statement_of(operand).is_host; });
  // Only the host can check that an integer fits what it meets.
  result.is_weak = is_weak && (result.is_host || is_inexact(dtype));
  return append(std::move(result));
}

Value apply(std::string_view name, const std::vector<Value>& operands) {
  const math::ElementwiseOp& op = math::find_op(name);
  require<TypeError>(length(operands) == op.arity(), "{}: takes {} operands, not {}", name, op.arity(),
                     operands.size());
  const int conditions = op.rule.has_condition ? 1 : 0;
  const auto values = std::span(operands).subspan(conditions);
  const bool is_weak =
      std::ranges::all_of(values, &Value::is_weak) && (conditions == 0 || statement_of(operands[0]).is_host);
  const math::Dtypes dtypes = is_weak ? weak_dtypes(op, values) : strong_dtypes(op, values);

  std::vector<Value> ready;
  if (conditions > 0) ready.push_back(cast(name, operands[0], bool_));
  for (const Value& value : values) {
    if (value.is_weak() && is_integer(dtypes.common))
      require_fit(name, statement_of(value), id_of(value), dtypes.common);
    ready.push_back(cast(name, value, value.is_weak() ? dtypes.scalar : dtypes.operand));
  }
  const Value result = apply_as(op, ready, dtypes.result, is_weak);
  if (name != "pow" || !operands[1].is_weak() || is_complex(dtypes.result)) return result;
  // As for arrays, a real number to the scalar 2 is one product.
  const Value square = apply_as(math::find_op("square"), {ready[0]}, dtypes.result, is_weak);
  const Statement exponent = statement_of(ready[1]);
  if (exponent.kind == Kind::number) {
    return encode(name, exponent.number, exponent.dtype) == encode(name, 2, exponent.dtype) ? square : result;
  }
  return apply_as(math::find_op("where"), {apply("equal", {ready[1], 2}), square, result}, dtypes.result, is_weak);
}

Value astype(const Value& x, DType dtype) { return cast("astype", x, dtype); }

Value view(const Value& x, DType dtype) {
  const Value own = settled(x);
  require<TypeError>(itemsize(dtype) == itemsize(own.dtype()) && !is_complex(dtype) && !is_complex(own.dtype()),
                     "view: in a kernel, {} can only be seen as a real dtype of the same size, not {}", own.dtype(),
                     dtype);
  if (dtype == bool_) return astype(view(own, uint8), bool_);
  return own.dtype() == bool_ ? astype(own, dtype) : apply_as(math::view_op, {own}, dtype);
}

Value clip(const Value& x, const std::optional<Value>& min, const std::optional<Value>& max) {
  const Value capped = apply("minimum", {x, max.value_or(x)});
  const Value clipped = min ? apply("maximum", {capped, *min}) : capped;
  return !x.is_weak() && math::clip_keeps(x.dtype(), clipped.dtype()) ? astype(clipped, x.dtype()) : clipped;
}

Value detail::choose(const Value& condition, const Value& a, const Value& b) {
  if (!a.is_weak() || !b.is_weak()) return apply("where", {condition, a, b});
  const math::ElementwiseOp& op = math::find_op("where");
  const DType dtype = weak_dtypes(op, std::array{a, b}).result;
  return apply_as(op, {cast("if", condition, bool_), cast("if", a, dtype), cast("if", b, dtype)}, dtype, true);
}

Value detail::weaken(const Value& value) { return apply_as(math::astype_op, {value}, value.dtype(), true); }

Value detail::same_type(std::string_view name, const Value& old, const Value& value) {
  const auto describe = [](const Value& x) {
    const DType dtype = settled(x).dtype();
    return x.shape().empty() ? fmt::format("{}", dtype) : fmt::format("a tile of {} {}", x.shape(), dtype);
  };
  const auto kind = [](const Value& x) { return default_dtype(stand_in(x.dtype())); };
  const bool fits = value.is_weak() ? kind(value) <= kind(old)
                    : old.is_weak() ? kind(value) == kind(old)
                                    : value.dtype() == old.dtype();
  if (!fits || value.shape() != old.shape()) {
    fail<TypeError>("{} holds {} and cannot become {}; use a new name, or cast either value with astype", name,
                    describe(old), describe(value));
  }
  if (!old.is_weak()) return astype(value, old.dtype());
  // What starts from a Python number is never narrower than that number alone would be.
  return !value.is_weak() && itemsize(value.dtype()) < itemsize(kind(old)) ? astype(value, kind(old)) : value;
}

}  // namespace isobit::lang
