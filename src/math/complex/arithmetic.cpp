#include <cmath>

#include "math/complex/functions.h"

namespace isobit::math::complex {
namespace {

Value is_zero(Number z) { return (z.real == 0) & (z.imag == 0); }

/// Returns z / 2^k.
Number shrink(Number z, Value k) {
  const Value factor = power_of_two(-k, z.real.dtype());
  return {z.real * factor, z.imag * factor};
}

/// Gives ±1 for each infinite part, and ±0 for each other part.
Number direction_of_infinity(Number z) {
  return per_part([](Value part) { return copysign(select(is_infinite(part), part.like(1), 0), part); }, z);
}

/// Division by zero, of an infinity and by an infinity, as C's Annex G defines them. Any other case gives NaN.
Number divide_specials(Number a, Number b) {
  const Value by_zero = is_zero(b);
  const Value of_infinity = isinf(a).real & isfinite(b).real;
  const Value by_infinity = isfinite(a).real & isinf(b).real;
  const auto pick = [](Value is_infinity, Number z) { return select_number(is_infinity, direction_of_infinity(z), z); };
  const Number direction = multiply(pick(of_infinity, a), conj(pick(by_infinity, b)));
  const Value infinity = copysign(a.real.like(HUGE_VAL), b.real);
  return per_part(
      [&](Value part, Value toward) {
        const Value vanishing = select(by_infinity, copysign(part.like(0), toward), NAN);
        return select(by_zero, infinity * part, select(of_infinity, toward * HUGE_VAL, vanishing));
      },
      a, direction);
}

Number divide_widely(Number a, Number b) {
  // The dividend is kept large, so that a part of it that is far smaller than the other does not vanish.
  const DType dtype = a.real.dtype();
  const Value a_exponent = common_exponent(a.real, a.imag, exponent_bias(dtype) - fraction_bits(dtype) - 8);
  const Value b_exponent = common_exponent(b.real, b.imag);
  const Number top = shrink(a, a_exponent);
  const Number bottom = shrink(b, b_exponent);
  const Wide norm = exact_product(bottom.real, bottom.real) + exact_product(bottom.imag, bottom.imag);
  const auto part = [&](Value x, Value y) {
    const Wide first = exact_product(x, bottom.real);
    const Wide second = exact_product(y, bottom.imag);
    const Wide sum = first + second;
    // The plain sum has the right sign for a zero.
    return scale(select(sum.high == 0, (first.high + second.high) * 0, (sum / norm).high), a_exponent - b_exponent);
  };
  const Value is_ordinary = isfinite(a).real & isfinite(b).real & !is_zero(b);
  const auto [real, imag] =
      unless_rare(std::array{part(top.real, top.imag), part(top.imag, -top.real)}, !is_ordinary, [&] {
        const Number special = divide_specials(a, b);
        return std::array{special.real, special.imag};
      });
  return {real, imag};
}

/// Gives the bits of `divide_widely`. That is exact to nearly twice a float's precision, so it rounds as a plain
/// division does, unless the quotient is almost halfway between two floats, or something underflows or overflows.
Number divide_by_real(Number a, Value b) {
  const DType dtype = a.real.dtype();
  const double greatest = std::ldexp(1.0, exponent_bias(dtype) / 3);
  const auto is_moderate = [&](Value x) { return (ir::abs(x) < greatest) & (ir::abs(x) > 1 / greatest); };
  const Value stretched_inverse = (1 + 1 / precision_power(b, 0.6)) / b;
  Value is_plain = is_moderate(b);
  const auto part = [&](Value x, Value y) {
    const Value quotient = x / b;
    const Value is_far_from_tie = fma(fma(-quotient, b, x), stretched_inverse, quotient) == quotient;
    is_plain = is_plain & is_far_from_tie & (is_moderate(x) | (x == 0));
    return select(x == 0, x * b + y * 0, quotient);
  };
  const std::array plain{part(a.real, a.imag), part(a.imag, -a.real)};
  const auto [real, imag] = unless_rare(plain, !is_plain, [&] {
    const Number wide = divide_widely(a, {b, b.like(0)});
    return std::array{wide.real, wide.imag};
  });
  return {real, imag};
}

/// The product of z, z², z⁴, ... for the bits of `count` that are set, from the lowest up.
Number natural_power(const Number& z, Value count) {
  const NumberVariable product({z.real.like(1), z.real.like(0)});
  const NumberVariable square(z);
  const ir::Variable rest(count);
  const ir::Variable is_empty(count == count);  // NOLINT(misc-redundant-expression): true in every lane
  count.builder().while_loop([&] { return any(rest.get() != 0); },
                             [&] {
                               const Value is_set = (rest.get() & 1) != 0;
                               const Number own = square.get();
                               // A product with 1 would lose the sign of a zero, and make NaN beside an infinity.
                               const Number next = select_number(is_empty.get(), own, multiply(product.get(), own));
                               product.set(select_number(is_set, next, product.get()));
                               is_empty.set(is_empty.get() & !is_set);
                               square.set(multiply(own, own));
                               rest.set(rest.get() >> 1);
                             });
  return product.get();
}

}  // namespace

Number add(Number a, Number b) { return {a.real + b.real, a.imag + b.imag}; }
Number subtract(Number a, Number b) { return {a.real - b.real, a.imag - b.imag}; }

// With no fma, the product is commutative, and z·conj(z) is real.
Number multiply(Number a, Number b) { return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real}; }

Number divide(Number a, Number b) {
  return !b.is_complex() || b.imag.constant_bits() == 0 ? divide_by_real(a, b.real) : divide_widely(a, b);
}

Number reciprocal(Number z) { return divide({z.real.like(1), z.real.like(0)}, z); }
Number negative(Number z) { return {-z.real, -z.imag}; }
Number conj(Number z) { return {z.real, -z.imag}; }
Number round(Number z) { return per_part(math::round, z); }

Number sign(Number z) {
  const Number near_one = shrink(z, common_exponent(z.real, z.imag));
  const Value size = select(isfinite(z).real, hypot(near_one.real, near_one.imag), NAN);
  return per_part([&](Value part) { return select(size == 0, 0, part / size); }, near_one);
}

Number whole_power(Number z, Number exponent) {
  const Value count = exponent.real;
  if (!is_signed(count.dtype())) return natural_power(z, count);
  const Number product = natural_power(z, bits(abs(count)));
  const NumberVariable result(product);
  count.builder().if_then(any(count < 0), [&] {
    // Products that go on past an overflow leave NaN in both parts, though the reciprocal is as good as 0.
    const Value overflowed = is_nan(product.real) & is_nan(product.imag) & !isnan(z).real;
    const Number inverse = select_number(overflowed, {z.real.like(0), z.real.like(0)}, reciprocal(product));
    result.set(select_number(count < 0, inverse, product));
  });
  return result.get();
}

WideNumber upper_root(Wide x, Value y) {
  const DType dtype = y.dtype();
  const Value half_exponent = common_exponent(x.high, y) >> 1;
  const Value factor = power_of_two(-2 * half_exponent, dtype);
  const Value is_left = x.high < 0;
  const Wide across = times_exactly(x, select(is_left, -factor, factor));
  const Wide modulus = math::sqrt(across * across + exact_product(y * factor, y * factor));
  const Wide greater =
      times_exactly(math::sqrt(times_exactly(modulus + across, 0.5)), power_of_two(half_exponent, dtype));
  const Wide lesser = Wide{y} / select(greater.high == 0, {y.like(1)}, times_exactly(greater, 2));
  return {select(is_left, lesser, greater), select(is_left, greater, lesser)};
}

Number sqrt(Number z) {
  const Value x = z.real;
  const Value y = ir::abs(z.imag);
  const WideNumber root = upper_root({x}, y);
  const auto part = [&](Wide ordinary, double side_of_infinity) {
    const Value is_infinity = (y == HUGE_VAL) | (x == side_of_infinity);
    return select(is_infinity, HUGE_VAL, select(is_infinite(x), y * 0, ordinary.high));
  };
  return {part(root.real, HUGE_VAL), copysign(part(root.imag, -HUGE_VAL), z.imag)};
}

Number abs(Number z) { return {hypot(z.real, z.imag)}; }
Number equal(Number a, Number b) { return {(a.real == b.real) & (a.imag == b.imag)}; }
Number isnan(Number z) { return {is_nan(z.real) | is_nan(z.imag)}; }
Number isinf(Number z) { return {is_infinite(z.real) | is_infinite(z.imag)}; }
Number isfinite(Number z) { return {is_finite(z.real) & is_finite(z.imag)}; }

}  // namespace isobit::math::complex
