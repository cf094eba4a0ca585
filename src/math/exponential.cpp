#include "math/exponential.h"

#include <cmath>
#include <numbers>
#include <span>

#include "math/arithmetic.h"
#include "math/coefficients.h"

namespace isobit::math {
namespace {

constexpr double ln2_high = static_cast<float>(std::numbers::ln2);
constexpr double ln2_low = std::numbers::ln2 - ln2_high;
constexpr int fraction = fraction_bits(float32);
constexpr int one_bits = std::bit_cast<int>(1.0F);

Value polynomial(Value x, std::span<const double> coefficients) {
  Value sum = x.like(coefficients.back());
  for (int order = length(coefficients) - 2; order >= 0; --order) sum = fma(sum, x, coefficients[order]);
  return sum;
}

/// exp(x) = significand · 2^k, with the significand between √½ and √2.
struct Exponential {
  Value significand;
  /// k in the low 22 bits; the bits above fall away when it is shifted into an exponent field.
  Value k;

  /// 2^(k + offset), which must be a normal number.
  Value scale(int offset = 0) const {
    return bitcast((k << fraction) + (one_bits + offset * (1 << fraction)), float32);
  }
};

Exponential exponential(Value x) {
  // Adding 1.5 · 2^23 rounds to an integer and leaves it in the low bits.
  constexpr double shift = 0x1.8p23;
  const Value shifted = fma(x, std::numbers::log2e, shift);
  const Value k = shifted - shift;
  const Value r = fma(k, -ln2_low, fma(k, -ln2_high, x));
  return {fma(fma(polynomial(r, coefficients::exp), r, 1), r, 1), number_bits(shifted, int32)};
}

// Beyond these, exp is 0 and infinity.
constexpr double exp_lowest = -104;
constexpr double exp_highest = 89;

}  // namespace

Value exp(Value x) {
  const Exponential e = exponential(min(max(x, exp_lowest), exp_highest));
  // 2^k may not be a float, so scale in two halves. Only the second product rounds.
  const Value half = e.k >> 1;
  return e.significand * Exponential{{}, half}.scale() * Exponential{{}, e.k - half}.scale();
}

Value log(Value x) {
  const Value is_subnormal = x < 0x1p-126;
  const Value word = number_bits(select(is_subnormal, x * 0x1p23, x), int32);
  // x = (1 + f) · 2^k, with 1 + f between 2/3 and 4/3.
  const Value k_field = (word - std::bit_cast<int>(2.0F / 3)) & -(1 << fraction);
  const Value f = bitcast(word - k_field, float32) - 1;
  const Value k = fma(convert(k_field, float32), 0x1p-23, select(is_subnormal, x.like(-23), 0));
  const Value log_significand = fma(polynomial(f, coefficients::log) * f, f, f);

  // Special values go in through k, since the other term is finite for any bits.
  const Value special = select(x == 0, -HUGE_VAL, select(x < 0, NAN, x));
  return fma(select((x > 0) & (x < HUGE_VAL), k, special), ln2_high, log_significand);
}

Value sigmoid(Value x) {
  // exp(-|x|) cannot overflow, and keeps the digits of a tiny result.
  const Exponential parts = exponential(max(-abs(x), exp_lowest));
  const Value e = parts.significand * parts.scale(64) * 0x1p-64;
  return select(x < 0, e, 1) / (1 + e);
}

Value tanh(Value x) {
  // tanh(10) rounds to 1.
  const Value a = min(abs(x), 10);
  const Value square = a * a;
  const Value near_zero = fma(polynomial(square, coefficients::tanh) * square, a, a);
  const Exponential e = exponential(a + a);
  const Value elsewhere = fma(1 / fma(e.significand, e.scale(), 1), -2, 1);
  return select(a < 0.625, near_zero, elsewhere) * unit_with_sign_of(x);
}

}  // namespace isobit::math
