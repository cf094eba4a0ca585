#include "math/real/wide.h"

namespace isobit::math {
namespace {

Value low_or_zero(Wide x) { return x.low.exists() ? x.low : x.high.like(0); }
Value plus_low(Value sum, Wide x) { return x.low.exists() ? sum + x.low : sum; }

}  // namespace

Wide wide_constant(const Terms& parts, Value x) { return {x.like(parts.like(x)[0]), x.like(parts.like(x)[1])}; }

Wide exact_sum(Value a, Value b) {
  const Value sum = a + b;
  const Value share_of_b = sum - a;
  return {sum, (a - (sum - share_of_b)) + (b - share_of_b)};
}

Wide ordered_sum(Value larger, Value smaller) {
  const Value sum = larger + smaller;
  return {sum, (larger - sum) + smaller};
}

Wide exact_product(Value a, Value b) {
  const Value product = a * b;
  return {product, fma(a, b, -product)};
}

Wide operator+(Wide a, Wide b) {
  const Wide sum = exact_sum(a.high, b.high);
  return ordered_sum(sum.high, plus_low(plus_low(sum.low, a), b));
}

Wide operator-(Wide a, Wide b) { return a + Wide{-b.high, b.low.exists() ? -b.low : b.low}; }

Wide operator*(Wide a, Wide b) {
  auto [high, low] = exact_product(a.high, b.high);
  if (a.low.exists()) low = fma(a.low, b.high, low);
  if (b.low.exists()) low = fma(a.high, b.low, low);
  return ordered_sum(high, low);
}

Wide operator/(Wide a, Wide b) {
  const Value quotient = a.high / b.high;
  const Value rest = plus_low(fma(-quotient, b.high, a.high), a);
  return ordered_sum(quotient, (b.low.exists() ? fma(-quotient, b.low, rest) : rest) / b.high);
}

Wide sqrt(Wide x) {
  const Value root = sqrt(x.high);
  return ordered_sum(root, plus_low(fma(-root, root, x.high), x) / select(root == 0, 1, root + root));
}

Wide times_exactly(Wide x, ir::Input factor) { return {x.high * factor, x.low.exists() ? x.low * factor : x.low}; }

Wide select(Value condition, Wide a, Wide b) {
  return {select(condition, a.high, b.high), select(condition, low_or_zero(a), low_or_zero(b))};
}

}  // namespace isobit::math
