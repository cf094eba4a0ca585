#include "math/random.h"

#include <cmath>

#include "lang/record/recorder.h"

namespace isobit::lang::random {
namespace {

Value generate(const math::ElementwiseOp& op, const Value& key, const Value& offset, DType dtype,
               const std::optional<Value>& count = {}) {
  require<TypeError>(key.dtype() == uint64 && !key.is_weak(),
                     "{}: a key is uint64, not {}; make one with random.key, and pass it to the kernel", op.name,
                     settled(key).dtype());
  require<TypeError>(is_integer(offset.dtype()), "{}: the offset is an integer, not {}", op.name, offset.dtype());
  std::vector operands{key, astype(offset, int64)};
  if (count) operands.push_back(*count);
  return apply_as(op, operands, dtype);
}

std::optional<double> literal_float(const Value& value) {
  const Statement own = statement_of(value);
  if (own.kind != Kind::number) return std::nullopt;
  return decode_float(encode("uniform", own.number, float64), float64);
}

}  // namespace

Value split(const Value& key, const Value& offset) { return generate(math::split_op, key, offset, uint64); }

Value bits(const Value& key, const Value& offset, DType dtype) {
  return generate(math::bits_op(dtype), key, offset, dtype);
}

Value uniform(const Value& key, const Value& offset, const Value& low, const Value& high, DType dtype) {
  const DType wide = widened(dtype);
  const Value fraction = generate(math::uniform_op(dtype), key, offset, wide);
  const std::optional<double> from = literal_float(low);
  const std::optional<double> to = literal_float(high);
  if (from && to) math::check_uniform_range(*from, *to, dtype);
  if (from == 0 && to == 1 && dtype == wide) return fraction;
  const Value least = astype(astype(low, dtype), wide);
  const Value bound = astype(high, dtype);
  const Value scaled = apply("fma", {fraction, apply("subtract", {astype(bound, wide), least}), least});
  // Rounding could reach the bound, which is left out.
  return astype(apply("minimum", {scaled, apply("nextafter", {bound, -HUGE_VAL})}), dtype);
}

Value normal(const Value& key, const Value& offset, DType dtype) {
  return generate(math::normal_op(dtype), key, offset, dtype);
}

Value integers(const Value& key, const Value& offset, const Value& low, const Value& high, DType dtype) {
  const math::ElementwiseOp& op = math::integers_op(dtype);
  const auto as_uint64 = [](const Value& bound) {
    require<TypeError>(is_integer(bound.dtype()), "integers: low and high are integers, not {}", bound.dtype());
    return astype(astype(bound, bound.dtype()), uint64);
  };
  const Value first = as_uint64(low);
  if (literal_integer(low) && literal_integer(high))
    math::check_integers_range(*literal_integer(low), *literal_integer(high), dtype);
  return astype(apply("add", {generate(op, key, offset, uint64, apply("subtract", {as_uint64(high), first})), first}),
                dtype);
}

}  // namespace isobit::lang::random
