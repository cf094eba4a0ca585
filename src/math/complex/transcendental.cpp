#include <cmath>
#include <numbers>

#include "math/complex/functions.h"
#include "math/real/coefficients.h"

namespace isobit::math::complex {
namespace {

using ir::abs;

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

// The logarithm, and the inverse functions, which are logarithms too.

/// log |x + iy|, for a finite number other than zero.
Wide log_of_modulus(Wide x, Value y) {
  const Value exponent = common_exponent(x.high, y);
  const Value factor = power_of_two(-exponent, y.dtype());
  const Wide across = times_exactly(x, factor);
  const Wide norm = across * across + exact_product(y * factor, y * factor);
  return times_exactly(wide_log(norm, small_to_float(2 * exponent, y.dtype())), 0.5);
}

/// Gives log |z| if z is zero, infinite or NaN, and otherwise `ordinary`.
Value with_modulus_specials(Number z, Value ordinary) {
  return select(isinf(z).real, HUGE_VAL, with_log_specials(max(abs(z.real), abs(z.imag)), ordinary));
}

/// `finish` turns each part of the natural logarithm into a float.
Number logarithm(Wide x, Value y, const auto& finish) {
  return {with_modulus_specials({x.high, y}, finish(log_of_modulus(x, y))),
          copysign(finish(upper_angle(y, x.high)), y)};
}

Value nearest(Wide x) { return x.high; }

Number log_in_base(Number z, const Coefficients& log_of_e) {
  return logarithm({z.real}, z.imag, [&](Wide part) { return (part * wide_constant(log_of_e, z.real)).high; });
}

/// Whether z is so large that adding 1 does not change it.
Value is_huge(Value x, Value y) { return (x > precision_power(x, 1)) | (y > precision_power(x, 1)); }

/// In the first quadrant, asin(z) = atan2(x, adjacent) + i·height.
struct Arc {
  Value adjacent;
  Value height;
};

// Kahan's formulas use the roots of 1 - z and 1 + z. In this quadrant they only add, so nothing cancels.
Arc arc_of(Number z) {
  const Value x = abs(z.real);
  const Value y = abs(z.imag);
  const WideNumber minus = upper_root(exact_sum(x.like(1), -x), y);
  const WideNumber plus = upper_root(exact_sum(x.like(1), x), y);
  const Value adjacent = (minus.real * plus.real + minus.imag * plus.imag).high;
  const Value height = math::asinh((minus.real * plus.imag + minus.imag * plus.real).high);
  const auto [rounded_adjacent, rounded_height] = unless_rare(std::array{adjacent, height}, is_huge(x, y), [&] {
    return std::array{y, with_modulus_specials(z, (log_of_modulus({x}, y) + wide_constant(coefficients::ln2, x)).high)};
  });
  // On the imaginary axis the angle is known, even if y is NaN.
  return {select(x == 0, 1, rounded_adjacent), rounded_height};
}

Number swapped(Number z) { return {z.imag, z.real}; }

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

Number log(Number z) { return logarithm({z.real}, z.imag, nearest); }
Number log2(Number z) { return log_in_base(z, coefficients::log2e); }
Number log10(Number z) { return log_in_base(z, coefficients::log10e); }
Number log1p(Number z) { return logarithm(exact_sum(z.real.like(1), z.real), z.imag, nearest); }

Number pow(Number base, Number exponent) {
  const Number product = multiply(exponent, log(base));
  // Anything to the power 0 is 1, as for real numbers.
  const Value is_zeroth = (exponent.real == 0) & (exponent.imag == 0) & isnan(product).real;
  return exp(per_part([&](Value part) { return select(is_zeroth, 0, part); }, product));
}

Number asin(Number z) {
  const Arc arc = arc_of(z);
  return per_part(copysign, {upper_angle(z.real, abs(arc.adjacent)).high, arc.height}, z);
}

Number acos(Number z) {
  const Arc arc = arc_of(z);
  return {upper_angle(arc.adjacent, z.real).high, -copysign(arc.height, z.imag)};
}

Number acosh(Number z) {
  const Number angle = acos(z);
  return {abs(angle.imag), copysign(angle.real, z.imag)};
}

// ¼·log(1 + 4x / |1 - z|²) + ½·i·atan2(2y, 1 - |z|²).
Number atanh(Number z) {
  const Value x = abs(z.real);
  const Value y = abs(z.imag);
  const Wide one{x.like(1)};
  const Wide gap = exact_sum(one.high, -x);
  const Wide y_squared = exact_product(y, y);
  const Value real = wide_log(one + Wide{4 * x} / (gap * gap + y_squared)).high * 0.25;
  const Value imag = upper_angle(y + y, (gap * exact_sum(one.high, x) - y_squared).high).high * 0.5;

  // The squares overflow far out, and underflow next to the pole.
  const Value is_at_pole = (x == 1) & (y < precision_power(y, -1));
  const auto [size, angle] = unless_rare(std::array{real, imag}, is_at_pole | is_huge(x, y), [&] {
    const Value modulus = hypot(x, y);
    const Value far_real = select(modulus == HUGE_VAL, 0, x / modulus / modulus);
    const Value far_imag = select((y == HUGE_VAL) | !isnan(z).real, y.like(std::numbers::pi / 2), NAN);
    return std::array{select(is_at_pole, (std::numbers::ln2 - math::log(y)) * 0.5, far_real),
                      select(is_at_pole, imag, far_imag)};
  });
  return per_part(copysign, {select(x == 0, 0, size), angle}, z);
}

Number asinh(Number z) { return swapped(asin(swapped(z))); }
Number atan(Number z) { return swapped(atanh(swapped(z))); }

}  // namespace isobit::math::complex
