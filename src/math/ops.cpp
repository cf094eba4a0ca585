#include "math/ops.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "math/complex/functions.h"
#include "math/number.h"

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

const char* way_out(const ElementwiseOp& op, DType refused) {
  if (is_complex(refused)) return "take real, imag or abs first";
  if (refused == bool_)
    return op.domain == Domain::integers ? "cast with astype" : "use a logical op, or cast with astype";
  return "cast to an integer dtype with astype, or see the bits with view";
}

}  // namespace

const ElementwiseOp astype_op{"astype", {}, Domain::all, same<Value>, same<Number>, 4};
const ElementwiseOp view_op{"view", {}, Domain::all, same<Value>, {}, 1};
const ElementwiseOp copy_op{"copy", {}, Domain::all, same<Value>, same<Number>, 1};
const ElementwiseOp complex_op{
    "complex", {}, Domain::all, {}, [](Number a, Number b) { return Number{a.real, b.real}; }, 0};
const ElementwiseOp whole_power_op{"whole_power", {.computes = true}, Domain::all, {}, complex::whole_power, 20};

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

std::optional<Scalar> whole_exponent(const Scalar& exponent, DType dtype) {
  if (!is_inexact(default_dtype(exponent)) && !std::holds_alternative<Scalar::BigInteger>(exponent.value()))
    return exponent;
  const DType part = part_dtype(dtype);
  const auto [real, imag] = encode_parts("pow", exponent, dtype);
  const Neighbour whole = neighbour(std::complex(decode_float(real, part), decode_float(imag, part)), int64);
  return whole.side == 0 ? std::optional(whole.value) : std::nullopt;
}

DType common_dtype(std::string_view op, std::span<const DType> dtypes, std::span<const Scalar> scalars,
                   DType default_float) {
  // Floats go first, so that the order of the operands has no say in whether integers clash.
  const auto first_float = std::ranges::find_if(dtypes, is_inexact);
  DType common = first_float != dtypes.end() ? *first_float : bool_;
  for (const DType dtype : dtypes) {
    const std::optional<DType> both = promote(common, dtype);
    if (!both) fail<TypeError>("{}: no dtype holds both {} and {}; cast one with astype", op, common, dtype);
    common = *both;
  }
  return promote(common, scalars, default_float);
}

Dtypes choose_dtypes(const ElementwiseOp& op, std::span<const DType> dtypes, std::span<const Scalar> scalars,
                     DType default_float) {
  const Rule& rule = op.rule;
  if (rule.operands == Rule::Operands::boolean) return {bool_, bool_, bool_, bool_};
  const DType common = common_dtype(op.name, dtypes, scalars, default_float);
  const DType operand = rule.operands == Rule::Operands::inexact && !is_inexact(common) ? default_float : common;
  if (!op.takes(operand)) fail<TypeError>("{}: does not take {}; {}", op.name, operand, way_out(op, operand));
  const bool is_by_default = is_inexact(operand) && std::ranges::none_of(dtypes, is_inexact);
  if (rule.result == Rule::Result::boolean) return {common, operand, operand, bool_, is_by_default};
  return {common, operand, rule.computes ? widened(operand) : operand,
          rule.result == Rule::Result::real ? part_dtype(operand) : operand, is_by_default};
}

void check_cast(std::string_view op, DType from, DType to) {
  require<TypeError>(!is_complex(from) || is_complex(to) || to == bool_,
                     "{}: a cast from {} to {} would drop the imaginary part; take real, imag or abs first", op, from,
                     to);
}

DType weak_dtype(const Scalar& scalar) {
  if (const auto* natural = std::get_if<uint64_t>(&scalar.value()))
    return *natural > highest_bits(int64) ? uint64 : int64;
  if (std::holds_alternative<Scalar::BigInteger>(scalar.value())) return float64;
  return default_dtype(scalar, float64);
}

}  // namespace isobit::math
