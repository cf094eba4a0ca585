#include <cmath>

#include "math/floats.h"
#include "ops/linalg/householder.h"
#include "ops/linalg/orthogonal/numbers.h"

namespace isobit::ops {

using orthogonal::Number;
using orthogonal::operator*;
using orthogonal::operator/;  // NOLINT(misc-unused-using-decls): the check misses uses of an operator

Reflector::Reflector(const Number& alpha, Value squares) {
  const double negligible = std::ldexp(1.0, squares.dtype() == float32 ? -96 : -960);
  const Value to_remove = alpha.is_complex() ? fma(alpha.imag, alpha.imag, squares) : squares;
  const Value is_identity = (to_remove < negligible) & !is_nan(alpha.real);
  const Value norm = sqrt(fma(alpha.real, alpha.real, to_remove));
  beta = select(is_identity, alpha.real, select(math::word_of(alpha.real) < 0, norm, -norm));
  head = {alpha.real - beta, alpha.imag};
  const Number inverse = alpha.is_complex() ? orthogonal::conjugate(head) / orthogonal::add_square(head, beta.like(0))
                                            : Number{1 / head.real};
  const Number zero = orthogonal::zero_like(alpha);
  tau = select_number(is_identity, zero, head / -beta);
  head_inverse = select_number(is_identity, zero, inverse);
  beta_inverse = select(is_identity, 0, -1 / beta);
}

Number Reflector::element(const Number& x) const { return x * head_inverse; }

Number Reflector::multiple(const Number& first, const Number& dot) const {
  return orthogonal::multiply_add(orthogonal::conjugate(head), first, dot) * head_inverse * beta_inverse;
}

Value unit_scale(Value largest) {
  const DType dtype = largest.dtype();
  const int bias = exponent_bias(dtype);
  const Value exponent = (math::word_of(largest) >> fraction_bits(dtype) & (2 * bias + 1)) - bias;
  return math::power_of_two(-min(exponent, bias - 1), dtype);
}

Value largest_part(const Number& x) { return x.is_complex() ? max(abs(x.real), abs(x.imag)) : abs(x.real); }

}  // namespace isobit::ops
