#include "math/leaves.h"

namespace isobit::math {

const Reduction& product_for(DType dtype) {
  return is_complex(dtype) ? complex_product_reduction : is_float(dtype) ? scaled_product_reduction : product_reduction;
}

Fields leaf_of(const Reduction& reduction, const Number& element) {
  const Value x = element.real;
  const DType word = signed_of_size(itemsize(x.dtype()));
  if (&reduction == &scaled_product_reduction)
    return {apply(significand_op, {&element, 1}, x.dtype()).real, apply(exponent_op, {&element, 1}, word).real};
  if (&reduction == &complex_product_reduction) return {x, element.imag, x.builder().constant({word, x.lanes()}, 1)};
  return element.is_complex() ? Fields{x, element.imag} : Fields{x};
}

}  // namespace isobit::math
