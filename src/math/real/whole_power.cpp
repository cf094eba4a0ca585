#include "math/real/whole_power.h"

#include "math/comparison.h"
#include "math/complex/arithmetic.h"

namespace isobit::math {
namespace {

struct ComplexVariable {
  explicit ComplexVariable(const Number& z) : real(z.real), imag(z.imag) {}
  Number get() const { return {real.get(), imag.get()}; }
  void set(const Number& z) const {
    real.set(z.real);
    imag.set(z.imag);
  }

  ir::Variable real;
  ir::Variable imag;
};

/// The product of z, z², z⁴, ... for the bits of `count` that are set, from the lowest up.
Number natural_power(const Number& z, Value count) {
  const ComplexVariable product({z.real.like(1), z.real.like(0)});
  const ComplexVariable factor(z);
  const ir::Variable rest(count);
  const ir::Variable is_empty(count == count);  // NOLINT(misc-redundant-expression): true in every lane
  count.builder().while_loop([&] { return any(rest.get() != 0); },
                             [&] {
                               const Value is_set = (rest.get() & 1) != 0;
                               const Number own = factor.get();
                               // A product with 1 would lose the sign of a zero, and make NaN beside an infinity.
                               const Number next =
                                   select_number(is_empty.get(), own, complex::multiply(product.get(), own));
                               product.set(select_number(is_set, next, product.get()));
                               is_empty.set(is_empty.get() & !is_set);
                               factor.set(complex::multiply(own, own));
                               rest.set(rest.get() >> 1);
                             });
  return product.get();
}

Number whole_power(Number z, Number exponent) {
  const Value count = exponent.real;
  if (!is_signed(count.dtype())) return natural_power(z, count);
  const Number product = natural_power(z, bits(abs(count)));
  const ComplexVariable result(product);
  count.builder().if_then(any(count < 0), [&] {
    // Products that go on past an overflow leave NaN in both parts, though the reciprocal is as good as 0.
    const Value overflowed = is_nan(product.real) & is_nan(product.imag) & !complex::isnan(z).real;
    const Number inverse = select_number(overflowed, {z.real.like(0), z.real.like(0)}, complex::reciprocal(product));
    result.set(select_number(count < 0, inverse, product));
  });
  return result.get();
}

}  // namespace

const ElementwiseOp whole_power_op{"whole_power", {.computes = true}, Domain::all, {}, whole_power, 20};

std::optional<Scalar> whole_exponent(const Scalar& exponent, DType dtype) {
  if (!is_inexact(default_dtype(exponent)) && !std::holds_alternative<Scalar::BigInteger>(exponent.value()))
    return exponent;
  const DType part = part_dtype(dtype);
  const auto [real, imag] = encode_parts("pow", exponent, dtype);
  const Neighbour whole = neighbour(std::complex(decode_float(real, part), decode_float(imag, part)), int64);
  return whole.side == 0 ? std::optional(whole.value) : std::nullopt;
}

}  // namespace isobit::math
