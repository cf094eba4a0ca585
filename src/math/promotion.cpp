#include "math/promotion.h"

#include <algorithm>

#include "base/check.h"

namespace isobit::math {
namespace {

const char* way_out(const ElementwiseOp& op, DType refused) {
  if (is_complex(refused)) return "take real, imag or abs first";
  if (refused == bool_)
    return op.domain == Domain::integers ? "cast with astype" : "use a logical op, or cast with astype";
  return "cast to an integer dtype with astype, or see the bits with view";
}

}  // namespace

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
