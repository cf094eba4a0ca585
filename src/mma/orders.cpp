#include "mma/orders.h"

#include <cmath>

#include "base/check.h"
#include "base/text.h"

namespace isobit::mma {

double Order::step(const double* a, const double* b, DType dtype, double accumulator) const {
  // No finite product overflows a double, so this is infinite or NaN only through such an operand.
  double plain = accumulator;
  for (int k = 0; k < products; ++k) plain += a[k] * b[k];
  if (!std::isfinite(plain)) return plain;

  const auto exponent = [](double x, DType of) {
    return x == 0 ? exponent_of_zero : std::max(std::ilogb(x), least_normal_exponent(of));
  };
  int top = std::max(exponent(accumulator, float32), least_exponent);
  for (int k = 0; k < products; ++k) top = std::max(top, exponent(a[k], dtype) + exponent(b[k], dtype));
  const double units = std::ldexp(1.0, fraction_bits - top);
  double total = std::trunc(accumulator * units);
  for (int k = 0; k < products; ++k) total += std::trunc(a[k] * b[k] * units);
  total /= units;
  if (total == 0) return 0;

  const double last_place = std::ldexp(1.0, exponent(total, float32) - isobit::fraction_bits(float32));
  return decode_float(encode_float(std::trunc(total / last_place) * last_place, float32), float32);
}

const Order* checked_order(std::string_view op, Ordering ordering, DType dtype) {
  if (ordering == Ordering::tree) return nullptr;
  const Order* found = find_order(ordering);
  require(found != nullptr, "{}: the ordering 'inner_tree' is for reductions; use 'tree', '{}'", op,
          join(orders, "' or '", &Order::name));
  require<TypeError>(
      is_half(dtype),
      "{}: the ordering '{}' takes float16 or bfloat16 operands, all alike, and these promote to {}; cast them with "
      "astype, or leave ordering out",
      op, found->name, dtype);
  return found;
}

}  // namespace isobit::mma
