#include "math/real/angle.h"

#include <cmath>
#include <numbers>
#include <vector>

#include "math/real/bits.h"
#include "math/real/coefficients.h"

namespace isobit::math {
namespace {

Integer nearest_quadrant(Value x) { return nearest_integer(x, 2 * std::numbers::inv_pi); }

/// Word number `place` of 2/π, cut into words of this width. Word 0 is the zeros before the point.
uint64_t word_of_two_over_pi(int place, int width) {
  const int first_bit = (place - 1) * width;
  if (place == 0 || first_bit / 64 >= length(coefficients::two_over_pi)) return 0;
  return coefficients::two_over_pi[first_bit / 64] << (first_bit % 64) >> (64 - width);
}

/// Gives three words of 2/π, from bit number `start`. Lanes cannot index a table, so words are shifted into place.
std::array<Value, 3> window_of_two_over_pi(Value start, int greatest_start) {
  constexpr int needed = 4;
  const int width = bit_width(start.dtype());
  const auto longest_step = static_cast<int>(floor_pow2(greatest_start / width));
  std::vector<Value> words(2 * longest_step + needed - 1);
  for (int place = 0; place < length(words); ++place) words[place] = start.like_bits(word_of_two_over_pi(place, width));
  for (int step = longest_step; step > 0; step /= 2) {
    const Value skips = (start & (step * width)) != 0;
    for (int place = 0; place < step + needed - 1; ++place)
      words[place] = select(skips, words[place + step], words[place]);
  }
  const Value shift = start & (width - 1);
  const auto join = [&](int place) {
    return (words[place] << shift) | (words[place + 1] >> 1 >> (shift ^ (width - 1)));
  };
  return {join(0), join(1), join(2)};
}

/// (high + low / 2^width) / 2^(width - 2), for a signed `high` below 2^(width - 3) in size.
Wide fixed_point_to_wide(Value high, Value low, DType dtype) {
  // Each third of the bits converts exactly.
  const int width = bit_width(dtype);
  const int third = (2 * width - 2) / 3;
  const int top_shift = 2 * third - width;
  const auto piece = [&](Value integer, int place) {
    return convert(bitcast(integer, high.dtype()), dtype) * std::ldexp(1.0, place * third - (2 * width - 2));
  };
  const Value middle = ((bits(high) << (width - third)) | (low >> third)) & low_bits(third);
  return exact_sum(piece(high >> top_shift, 2), piece(middle, 1)) + Wide{piece(low & low_bits(third), 0)};
}

}  // namespace

Value needs_long_reduction(Value x) { return !(x < (x.dtype() == float32 ? 0x1p17 : 0x1p32)); }

Angle reduce_quickly(Value x) {
  const Integer k = nearest_quadrant(x);
  for (const double part : coefficients::half_pi.like(x)) x = fma(k.as_float, -part, x);
  return {{x}, k.low_bits};
}

Angle reduce_short(Value x) {
  const Integer k = nearest_quadrant(x);
  const std::span<const double> parts = coefficients::half_pi.like(x);
  const Wide second = exact_product(k.as_float, x.like(-parts[1]));
  // The first product cancels exactly.
  return {Wide{fma(k.as_float, -parts[0], x)} + Wide{second.high, fma(k.as_float, -parts[2], second.low)}, k.low_bits};
}

// Payne and Hanek's method. x is an integer times a power of two, so the leading bits of 2/π only add whole turns to
// x·2/π, and the trailing ones are too small to count. No float is nearer to a multiple of π/2 than 2^-30 in float32,
// or 2^-62 in float64, so two words of the product leave more than a float's precision.
Angle reduce_long(Value x) {
  const DType dtype = x.dtype();
  const int width = bit_width(dtype);
  const int fraction = fraction_bits(dtype);
  const Value word = bits(word_of(x));
  const Value significand = (word & low_bits(fraction)) | (uint64_t{1} << fraction);
  // The window starts at the bit whose product with the significand's last bit is 2.
  const int start_offset = exponent_bias(dtype) + fraction + 2 - width;
  const auto window = window_of_two_over_pi((word >> fraction) - start_offset, 2 * exponent_bias(dtype) - start_offset);

  const Value carried = high_product(significand, window[2]);
  const Value low = significand * window[1] + carried;
  const Value high =
      significand * window[0] + high_product(significand, window[1]) + select(low < carried, low.like(1), 0);
  const DType signed_word = signed_of_size(itemsize(dtype));
  const Value quadrant = (high + (uint64_t{1} << (width - 3))) >> (width - 2);
  const Wide rest = fixed_point_to_wide(bitcast(high - (quadrant << (width - 2)), signed_word), low, dtype);
  return {rest * wide_constant(coefficients::half_pi, x), bitcast(quadrant, signed_word)};
}

}  // namespace isobit::math
