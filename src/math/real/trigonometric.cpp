#include "math/real/trigonometric.h"

#include <cmath>

#include "math/real/angle.h"
#include "math/real/coefficients.h"

namespace isobit::math {
namespace {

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
