#include "math/real/exponential.h"

#include <cmath>

#include "math/complex/functions.h"
#include "math/real/bits.h"
#include "math/real/trigonometric.h"

namespace isobit::math::complex {
namespace {

/// Past this, exp(x) times any nonzero float is 0 or infinity.
Value clamped(Value x) {
  const double limit = 2 * exp_limit(x.dtype());
  return min(max(x, -limit), limit);
}

/// Gives `x` the sign of a·b, which wide arithmetic loses on a zero, and scales it by up to four times a float's range.
Value finish(Wide x, Wide a, Wide b, Value exponent) {
  const Value half = exponent >> 1;
  return scale(scale(copysign(x.high, a.high * b.high), half), exponent - half);
}

Value scaled_product(Wide a, Wide b, Value exponent) { return finish(a * b, a, b, exponent); }

Hyperbolic signed_hyperbolic(Value x) {
  Hyperbolic both = hyperbolic(abs(clamped(x)));
  both.sinh = times_exactly(both.sinh, copysign(x.like(1), x));
  return both;
}

/// On the real axis the imaginary part stays zero, even beside a NaN.
Value keep_real_axis(Number z, Value imag) { return select((z.imag == 0) & is_nan(z.real), z.imag, imag); }

/// With an infinite or NaN imaginary part there is no angle, and only a zero or an infinite size remains.
Value unless_no_angle(Number z, Value is_kept, ir::Input kept, Value ordinary) {
  return select(is_kept & !is_finite(z.imag), kept, ordinary);
}

Number exp_from_parts(Number z, const Exponential& size, const Circular& angle) {
  const Value x = z.real;
  const Wide significand = size.significand();
  const Value real = scaled_product(significand, angle.cos, size.exponent);
  const Value imag = scaled_product(significand, angle.sin, size.exponent);
  return {unless_no_angle(z, is_infinite(x), select(x < 0, 0, x), real),
          keep_real_axis(z, unless_no_angle(z, x == -HUGE_VAL, copysign(x.like(0), z.imag), imag))};
}

Number times_i(Number z) { return {-z.imag, z.real}; }
Number over_i(Number z) { return {z.imag, -z.real}; }

}  // namespace

Number exp(Number z) { return exp_from_parts(z, exponential({clamped(z.real)}), circular(z.imag)); }

Number expm1(Number z) {
  const Exponential size = exponential({clamped(z.real)});
  const Circular angle = circular(z.imag);
  const Number whole = exp_from_parts(z, size, angle);

  // exp(x)·cos(y) - 1 = expm1(x)·cos(y) + (cos(y) - 1), and neither term loses digits near 0.
  const Wide one{z.real.like(1)};
  const Value power = power_of_two(size.exponent, z.real.dtype());
  const Wide growth = times_exactly(size.excess, power) + Wide{power - 1};
  const Wide near_zero = growth * angle.cos + (angle.cos - one);
  return {select(abs(z.real) < 8, near_zero.high, whole.real - 1), whole.imag};
}

Number sinh(Number z) {
  const Hyperbolic size = signed_hyperbolic(z.real);
  const Circular angle = circular(z.imag);
  const Value real = scaled_product(size.sinh, angle.cos, size.exponent);
  return {unless_no_angle(z, (z.real == 0) | is_infinite(z.real), z.real, real),
          keep_real_axis(z, scaled_product(size.cosh, angle.sin, size.exponent))};
}

Number cosh(Number z) {
  const Hyperbolic size = signed_hyperbolic(z.real);
  const Circular angle = circular(z.imag);
  return {unless_no_angle(z, is_infinite(z.real), HUGE_VAL, scaled_product(size.cosh, angle.cos, size.exponent)),
          keep_real_axis(z, unless_no_angle(z, z.real == 0, 0, scaled_product(size.sinh, angle.sin, size.exponent)))};
}

// (sinh(x)·cosh(x) + i·sin(y)·cos(y)) / (sinh²(x) + cos²(y)), with the scale of the hyperbolic parts taken out.
Number tanh(Number z) {
  const Value x = z.real;
  const Hyperbolic size = signed_hyperbolic(x);
  const Circular angle = circular(z.imag);
  const Value shrink = power_of_two(-min(size.exponent, 2 * fraction_bits(x.dtype())), x.dtype());
  const Wide cosine = times_exactly(angle.cos, shrink);
  const Wide divisor = size.sinh * size.sinh + cosine * cosine;
  const Value real = copysign((size.sinh * size.cosh / divisor).high, x);
  const Value imag = finish(angle.sin * angle.cos / divisor, angle.sin, angle.cos,
                            max(-2 * size.exponent, -2 * exponent_bias(x.dtype())));
  return {unless_no_angle(z, (x == 0) | is_infinite(x), min(max(x, -1), 1), real),
          keep_real_axis(z, unless_no_angle(z, is_infinite(x), copysign(x.like(0), z.imag), imag))};
}

Number sin(Number z) { return over_i(sinh(times_i(z))); }
Number cos(Number z) { return cosh(times_i(z)); }
Number tan(Number z) { return over_i(tanh(times_i(z))); }

}  // namespace isobit::math::complex
