#include <utility>

#include "bridge/lang.h"
#include "lang/record/recorder.h"
#include "layout/view.h"
#include "math/ops.h"

namespace isobit::lang {
namespace {

/// Past this, keeping a tile is cheaper than computing it again.
constexpr int most_generating_cost = 64;

/// A number of the kind that a weak value has.
Scalar stand_in(DType weak) {
  if (is_complex(weak)) return std::complex<double>();
  return is_float(weak) ? Scalar(0.0) : is_integer(weak) ? Scalar(0) : Scalar(false);
}

/// Gives bool, int64, float32 or complex64.
DType kind_of(const Value& x) { return default_dtype(stand_in(x.dtype()), float32); }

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
  const bool meets_fixed = std::ranges::any_of(values, is_fixed_float);
  for (const Value& value : values) {
    if (value.is_weak()) {
      scalars.push_back(stand_in(value.dtype()));
    } else {
      dtypes.push_back(meets_fixed && is_provisional(value) ? narrow_dtype(value.dtype()) : value.dtype());
    }
  }
  const math::Dtypes narrow = math::choose_dtypes(op, dtypes, scalars, float32);
  return narrow.is_by_default ? math::choose_dtypes(op, dtypes, scalars, default_float(values)) : narrow;
}

/// The slot and the axis keep a NumPy float64, or an integer past 64 bits, from being taken for a float with its bits.
Value number_as(const Scalar& number, DType dtype, bool is_weak) {
  const auto* big = std::get_if<Scalar::BigInteger>(&number.value());
  return append({.kind = Kind::number,
                 .dtype = dtype,
                 .slot = number.keeps_64_bits() ? 0 : -1,
                 .axis = big != nullptr ? 2 + big->side : 0,
                 .number = number,
                 .is_weak = is_weak,
                 .is_host = true});
}

void require_fit(std::string_view op, const Statement& weak, Id id, DType dtype) {
  if (weak.kind == Kind::number) {
    encode_parts(op, weak.number, dtype);
  } else if (is_integer(weak.dtype) && is_integer(dtype) && weak.dtype != dtype) {
    Recorder::current().program().must_fit.emplace_back(id, dtype);
  }
}

/// Whether it is a number of the host's, or a choice among such numbers.
bool chooses_among_host_values(Id id, int depth = 16) {
  const Statement own = Recorder::current().program()[id];
  if (own.is_host) return true;
  return depth > 0 && own.is_weak && own.is("where") && Recorder::current().program()[own.operands[1]].is_host &&
         chooses_among_host_values(own.operands[2], depth - 1);
}

Value cast(std::string_view op, const Value& x, DType dtype) {
  const Statement own = statement_of(x);
  if (own.dtype == dtype && !own.is_weak) return x;
  math::check_cast(op, own.dtype, dtype);
  if (own.is_weak) require_fit(op, own, id_of(x), dtype);
  if (own.is_weak && own.kind == Kind::number) return number_as(own.number, dtype, false);
  if (!own.is_host && chooses_among_host_values(id_of(x))) {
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

/// As for arrays, a real number to the scalar 2 is one product.
Value real_power(const Value& general, const std::vector<Value>& ready, bool is_weak) {
  const DType dtype = general.dtype();
  const Value square = apply_as(math::find_op("square"), {ready[0]}, dtype, is_weak);
  const Statement exponent = statement_of(ready[1]);
  if (exponent.kind == Kind::number)
    return encode("pow", exponent.number, exponent.dtype) == encode("pow", 2, exponent.dtype) ? square : general;
  return apply_as(math::find_op("where"), {apply("equal", {ready[1], 2}), square, general}, dtype, is_weak);
}

/// As for arrays, a complex number to an integer or to a whole scalar is made of products.
Value complex_power(const std::vector<Value>& ready, const Value& exponent, bool is_weak) {
  const DType dtype = ready[0].dtype();
  const auto by_products = [&](const Value& count) {
    if (literal_integer(count) == 2) return apply_as(math::find_op("square"), {ready[0]}, dtype, is_weak);
    return apply_as(math::whole_power_op, {ready[0], astype(count, count.dtype())}, dtype, is_weak);
  };
  const auto in_general = [&] { return apply_as(math::find_op("pow"), ready, dtype, is_weak); };
  if (!is_inexact(exponent.dtype())) return by_products(exponent);
  if (!exponent.is_weak()) return in_general();
  if (const Statement own = statement_of(exponent); own.kind == Kind::number) {
    const std::optional<Scalar> whole = math::whole_exponent(own.number, dtype);
    return whole ? by_products(*whole) : in_general();
  }
  const Value count = astype(apply("real", {ready[1]}), int64);
  return apply_as(math::find_op("where"), {apply("equal", {count, ready[1]}), by_products(count), in_general()}, dtype,
                  is_weak);
}

Value power(const std::vector<Value>& ready, const Value& exponent, DType dtype, bool is_weak) {
  if (is_complex(dtype)) return complex_power(ready, exponent, is_weak);
  const Value general = apply_as(math::find_op("pow"), ready, dtype, is_weak);
  return exponent.is_weak() ? real_power(general, ready, is_weak) : general;
}

}  // namespace

Handle Value::literal(const Scalar& number) {
  note_number(number);
  return number_as(number, math::weak_dtype(number), true).handle();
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
  if (!value.is_weak()) return value;
  const bool is_wide = is_inexact(value.dtype()) && default_float({&value, 1}) == float64;
  return is_wide ? provisional(value) : astype(value, kind_of(value));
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
  if (const std::optional<Value> compared = compare_kinds(name, operands)) return *compared;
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
    if (dtypes.is_by_default) require_default_holds(name, value, dtypes.scalar);
    ready.push_back(cast(name, value, value.is_weak() ? dtypes.scalar : dtypes.operand));
  }
  const Value result =
      name == "pow" ? power(ready, operands[1], dtypes.result, is_weak) : apply_as(op, ready, dtypes.result, is_weak);
  const bool is_provisional =
      !is_weak && part_dtype(dtypes.result) == float64 && std::ranges::none_of(values, is_fixed_float);
  return is_provisional ? provisional(result) : result;
}

Value astype(const Value& x, DType dtype) {
  return is_provisional(x) && x.dtype() == dtype ? apply_as(math::astype_op, {x}, dtype) : cast("astype", x, dtype);
}

Value view(const Value& x, DType dtype) {
  Value own = settled(x);
  if (is_provisional(own) && itemsize(dtype) < itemsize(own.dtype())) own = astype(own, kind_of(own));
  require<TypeError>(itemsize(dtype) == itemsize(own.dtype()) && !is_complex(dtype) && !is_complex(own.dtype()),
                     "view: in a kernel, {} can only be seen as a real dtype of the same size, not {}", own.dtype(),
                     dtype);
  if (dtype == bool_) return astype(view(own, uint8), bool_);
  return own.dtype() == bool_ ? astype(own, dtype) : apply_as(math::view_op, {own}, dtype);
}

Value clip(const Value& x, const std::optional<Value>& min, const std::optional<Value>& max) {
  const Value capped = apply("minimum", {x, max.value_or(x)});
  const Value clipped = min ? apply("maximum", {capped, *min}) : capped;
  const bool has_own_dtype = !x.is_weak() && !is_provisional(x);
  return has_own_dtype && math::clip_keeps(x.dtype(), clipped.dtype()) ? astype(clipped, x.dtype()) : clipped;
}

Value weak_where(const Value& condition, const Value& a, const Value& b) {
  if (!a.is_weak() || !b.is_weak()) return apply("where", {condition, a, b});
  const math::ElementwiseOp& op = math::find_op("where");
  const DType dtype = weak_dtypes(op, std::array{a, b}).result;
  return apply_as(op, {cast("if", condition, bool_), cast("if", a, dtype), cast("if", b, dtype)}, dtype, true);
}

Value weaken(const Value& value) { return apply_as(math::astype_op, {value}, value.dtype(), true); }

Value same_type(std::string_view name, const Value& old, const Value& value) {
  const auto describe = [](const Value& x) {
    const DType dtype = settled(x).dtype();
    return x.shape().empty() ? fmt::format("{}", dtype) : fmt::format("a tile of {} {}", x.shape(), dtype);
  };
  const auto could_be = [](const Value& x, DType dtype) {
    return x.dtype() == dtype || (is_provisional(x) && kind_of(x) == dtype);
  };
  const bool fits = value.is_weak() ? kind_of(value) <= kind_of(old)
                    : old.is_weak() ? kind_of(value) == kind_of(old)
                                    : could_be(value, old.dtype()) || could_be(old, value.dtype());
  if (!fits || value.shape() != old.shape()) {
    fail<TypeError>("{} holds {} and cannot become {}; use a new name, or cast either value with astype", name,
                    describe(old), describe(value));
  }
  if (is_provisional(old) && is_fixed_float(value)) return value;
  if (!old.is_weak()) return cast_like(value, old);
  // What starts from a Python number is never narrower than that number alone would be.
  return !value.is_weak() && itemsize(value.dtype()) < itemsize(kind_of(old)) ? astype(value, kind_of(old)) : value;
}

}  // namespace isobit::lang
