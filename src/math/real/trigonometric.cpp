#include <cmath>
#include <numbers>
#include <vector>

#include "math/real/coefficients.h"
#include "math/real/functions.h"

namespace isobit::math {
namespace {

/// An angle that is not negative, with the nearest multiple of π/2 taken out.
struct Angle {
  /// It lies within a little more than π/4 of zero.
  Wide rest;
  /// The multiple of π/2 that was taken out, in the low two bits.
  Value quadrant;
};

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

/// Whether `x` is too large for the short reductions, or is NaN.
Value needs_long_reduction(Value x) { return !(x < (x.dtype() == float32 ? 0x1p17 : 0x1p32)); }

/// The rest that it gives has no low part.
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

/// Moves bit 1 of a quadrant, which says whether the sine is negative there, to the top.
Value half_turn_bit(Value quadrant) { return quadrant << (bit_width(quadrant.dtype()) - 2); }

enum class Wave : std::uint8_t { sine, cosine };

/// `angle` is the reduction of |x|.
Value evaluate(Wave wave, const Angle& angle, Value x) {
  const Value r = angle.rest.high;
  const Value square = r * r;
  const Value sine = odd_polynomial(r, coefficients::sin);
  const Value cosine = fma(fma(polynomial(square, coefficients::cos), square, -0.5), square, 1);
  const Value quadrant = wave == Wave::sine ? angle.quadrant : angle.quadrant + 1;
  const Value sign = wave == Wave::sine ? half_turn_bit(quadrant) ^ word_of(x) : half_turn_bit(quadrant);
  return flip_sign(select((quadrant & 1) == 0, sine, cosine), sign);
}

Value evaluate(Wave wave, Value x) {
  const Value a = abs(x);
  return unless_rare(evaluate(wave, reduce_quickly(a), x), needs_long_reduction(a),
                     [&] { return select(a < HUGE_VAL, evaluate(wave, reduce_long(a), x), NAN); });
}

Angle reduce(Value a) {
  const Angle usual = reduce_short(a);
  const auto [high, low, quadrant] =
      unless_rare(std::array{usual.rest.high, usual.rest.low, usual.quadrant}, needs_long_reduction(a), [&] {
        const Angle angle = reduce_long(a);
        return std::array{select(a < HUGE_VAL, angle.rest.high, NAN), angle.rest.low, angle.quadrant};
      });
  return {{high, low}, quadrant};
}

Wide flip_signs(Wide x, Value word) { return {flip_sign(x.high, word), flip_sign(x.low, word)}; }

/// asin(a) is `head + tail` up to a = ½, and beyond that π/2 - 2·(head + tail).
struct Arcsine {
  Value is_near_zero;
  Value head;
  Value tail;

  explicit Arcsine(Value a) : is_near_zero(a <= 0.5) {
    const Value square = select(is_near_zero, a * a, fma(a, -0.5, 0.5));
    head = select(is_near_zero, a, sqrt(square));
    tail = polynomial(square, coefficients::asin) * (square * head);
  }

  /// quadrants·π/2 + factor·(head + tail).
  Value combine(Value quadrants, Value factor) const {
    const Wide half_pi = wide_constant(coefficients::half_pi, head);
    const Wide sum = ordered_sum(quadrants * half_pi.high, factor * head);
    return sum.high + fma(factor, tail, fma(quadrants, half_pi.low, sum.low));
  }
};

}  // namespace

Value sin(Value x) { return evaluate(Wave::sine, x); }
Value cos(Value x) { return evaluate(Wave::cosine, x); }
Value sin_of_small(Value x) { return evaluate(Wave::sine, reduce_quickly(abs(x)), x); }

Circular circular(Value x) {
  const auto [rest, quadrant] = reduce(abs(x));
  const auto [r, r_low] = rest;
  const auto [square, square_low] = exact_product(r, r);
  const Wide head = ordered_sum(r.like(1), square * -0.5);
  const Value cos_tail = fma(polynomial(square, coefficients::cos), square * square, fma(square_low, -0.5, -r * r_low));
  const Wide cosine = ordered_sum(head.high, head.low + cos_tail);
  const Wide sine = ordered_sum(r, fma(polynomial(square, coefficients::sin), square * r, r_low * head.high));
  const Value is_even = (quadrant & 1) == 0;
  return {flip_signs(select(is_even, sine, cosine), half_turn_bit(quadrant) ^ word_of(x)),
          flip_signs(select(is_even, cosine, sine), half_turn_bit(quadrant + 1))};
}

Value tan(Value x) {
  const Circular both = circular(x);
  return select(x == 0, x, (both.sin / both.cos).high);
}

Value asin(Value x) {
  const Arcsine arc(abs(x));
  return with_sign_of(arc.combine(select(arc.is_near_zero, x.like(0), 1), select(arc.is_near_zero, x.like(1), -2)), x);
}

Value acos(Value x) {
  const Arcsine arc(abs(x));
  const Value sign = select(x < 0, x.like(-1), 1);
  return arc.combine(select(arc.is_near_zero, 1, 1 - sign), select(arc.is_near_zero, -sign, sign + sign));
}

Wide upper_angle(Value y, Value x) {
  const Value is_steep = abs(y) > abs(x);
  const Value lesser = select(is_steep, abs(x), abs(y));
  const Value greater = select(is_steep, abs(y), abs(x));
  // Near the diagonal, measure from there: the difference is exact, and halving keeps the sum finite.
  const Value is_diagonal = (lesser + lesser > greater) | (lesser == HUGE_VAL);
  const Value shrink = select(greater > 1, x.like(0.5), 1);
  const Value ratio = select(is_diagonal, (lesser - greater) * shrink, lesser) /
                      select(is_diagonal, fma(lesser, shrink, greater * shrink), greater);

  // The angle is quadrants·π/2 + atan(t). Each reflection turns t round.
  const Value is_left = word_of(x) < 0;
  const Value t = select(lesser == greater, 0, select(is_steep ^ is_left, -ratio, ratio));
  const Value on_the_right = select(is_diagonal, 0.5, select(is_steep, x.like(1), 0));
  const Value quadrants = select(is_left, 2 - on_the_right, on_the_right);

  const Wide half_pi = wide_constant(coefficients::half_pi, x);
  const Wide base = exact_product(quadrants, half_pi.high);
  const Wide sum = ordered_sum(base.high, t);
  const Value square = t * t;
  const Value small = fma(quadrants, half_pi.low, base.low + sum.low);
  return ordered_sum(sum.high, fma(polynomial(square, coefficients::atan), square * t, small));
}

Value atan2(Value y, Value x) { return with_sign_of(upper_angle(y, x).high, y); }
Value atan(Value x) { return atan2(x, x.like(1)); }

}  // namespace isobit::math
