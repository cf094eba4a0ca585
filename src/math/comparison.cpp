#include <cmath>

#include "base/platform.h"
#include "math/number.h"
#include "math/ops.h"

namespace isobit::math {
namespace {

Value signed_difference(Value integer, Value real) {
  // Rounding keeps the order, so the floats decide unless they are equal. Then `real` is a whole number.
  const Value rounded = cast(integer, real.dtype());
  const Value whole = cast(real, integer.dtype());
  const Value is_less = (integer < whole) | (real >= past_range(integer.dtype()));
  return select(rounded == real, select(is_less, -1, select(integer > whole, real.like(1), 0)), rounded - real);
}

template <class T>
int three_way(T a, T b) {
  return a > b ? 1 : a < b ? -1 : 0;
}

Scalar lowest_integer(DType dtype) { return iinfo(dtype).min; }

Neighbour integer_neighbour(const Scalar& number, DType dtype) {
  const platform::DefaultFloatMode float_mode;
  const auto [real_bits, imag_bits] = encode_parts("compare", number, complex128);
  const auto real = std::bit_cast<double>(real_bits);
  if (std::isnan(real) || std::bit_cast<double>(imag_bits) != 0) return {0, std::nullopt};
  if (real >= past_range(dtype)) return {highest_bits(dtype), -1};
  if (real < (is_signed(dtype) ? -past_range(dtype) : 0)) return {lowest_integer(dtype), 1};
  const double whole = std::trunc(real);
  const auto* big = std::get_if<Scalar::BigInteger>(&number.value());
  return {whole < 0 ? Scalar(static_cast<int64_t>(whole)) : Scalar(static_cast<uint64_t>(whole)),
          big != nullptr ? -big->side : three_way(whole, real)};
}

Neighbour float_neighbour(const Scalar& number, DType dtype) {
  const double rounded = decode_float(encode("compare", number, dtype), dtype);
  if (const auto* big = std::get_if<Scalar::BigInteger>(&number.value()))
    return {rounded, rounded == big->nearest ? -big->side : three_way(rounded, big->nearest)};
  if (std::isinf(rounded)) return {rounded, three_way(rounded, 0.0)};
  const auto* integer = std::get_if<int64_t>(&number.value());
  const __int128 exact = integer != nullptr ? __int128{*integer} : __int128{encode("compare", number, uint64)};
  return {rounded, three_way(static_cast<__int128>(rounded), exact)};
}

}  // namespace

const ElementwiseOp difference_op{"difference", {.computes = true}, Domain::all, signed_difference, {}, 16};

const ElementwiseOp& mirrored(const ElementwiseOp& op) {
  const std::string_view name = op.name;
  if (name.starts_with("less")) return find_op(name == "less" ? "greater" : "greater_equal");
  if (name.starts_with("greater")) return find_op(name == "greater" ? "less" : "less_equal");
  return find_op(name);
}

Neighbour neighbour(const Scalar& number, DType dtype) {
  return is_float(dtype) ? float_neighbour(number, dtype) : integer_neighbour(number, dtype);
}

Comparison in_own_dtype(const ElementwiseOp& op, DType dtype, const Scalar& number) {
  const auto [bound, side] = neighbour(number, part_dtype(dtype));
  if (side == 0) return {op, bound};
  const std::string_view name = op.name;
  if (side && name.starts_with("less")) return {find_op(*side > 0 ? "less" : "less_equal"), bound};
  if (side && name.starts_with("greater")) return {find_op(*side > 0 ? "greater_equal" : "greater"), bound};
  // The result is the same for every x.
  if (is_inexact(dtype)) return {op, NAN};
  return {find_op(name == "not_equal" ? "greater_equal" : "less"), lowest_integer(dtype)};
}

}  // namespace isobit::math
