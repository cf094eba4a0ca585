#include "math/reductions.h"

#include <cmath>

#include "math/complex/functions.h"
#include "math/floats.h"
#include "math/number.h"

namespace isobit::math {
namespace {

/// The last field is a count. If either side is empty, the result is the other side, unchanged.
Fields unless_empty(const Fields& left, const Fields& right, const Fields& combined) {
  return choose(right.back() == 0, left, choose(left.back() == 0, right, combined));
}

Fields add(const Fields& left, const Fields& right) {
  Fields sums(left.size());
  for (int field = 0; field < length(sums); ++field) sums[field] = left[field] + right[field];
  return sums;
}

template <bool greatest>
Fields extreme(const Fields& left, const Fields& right) {
  return {greatest ? max(left[0], right[0]) : min(left[0], right[0])};
}

template <bool greatest>
Fields first_extreme(const Fields& left, const Fields& right) {
  const Value a = left[0];
  const Value b = right[0];
  const Value is_earlier = right[1] < left[1];
  Value wins = (greatest ? b > a : b < a) | ((b == a) & is_earlier);
  if (is_float(a.dtype())) wins = wins | (is_nan(b) & (is_earlier | (a == a)));  // NOLINT(misc-redundant-expression)
  return choose(wins, right, left);
}

Fields multiply_scaled(const Fields& left, const Fields& right) {
  const Value product = left[0] * right[0];
  const Value exponent = left[1] + right[1];
  return choose(abs(product) >= 2, {product * 0.5, exponent + 1}, {product, exponent});
}

Fields multiply_complex(const Fields& left, const Fields& right) {
  const Number product = complex::multiply({left[0], left[1]}, {right[0], right[1]});
  return unless_empty(left, right, {product.real, product.imag, left[2]});
}

Fields merge_deviations(const Fields& left, const Fields& right) {
  const Value count = left[2] + right[2];
  const Value step = right[0] - left[0];
  const Value share = right[2] / count;
  return unless_empty(left, right,
                      {left[0] + step * share, (left[1] + right[1]) + ((step * step) * left[2]) * share, count});
}

uint64_t zero(DType /*dtype*/, int /*field*/) { return 0; }
uint64_t negative_zero(DType dtype, int /*field*/) { return sign_bit(dtype); }
uint64_t one(DType dtype, int field) { return encode("prod", field == 0 ? 1 : 0, dtype); }
uint64_t worst_minimum(DType dtype, int /*field*/) {
  return is_float(dtype) ? infinity_bits(dtype) : highest_bits(dtype);
}
uint64_t worst_maximum(DType dtype, int field) { return field == 0 ? lowest_bits(dtype) : highest_bits(dtype); }

/// The reduction of a single NaN has met no arithmetic, so the NaN is not canonical yet.
Value settled(Value x) { return is_float(x.dtype()) ? canonical(x) : x; }

template <int field>
Number take(const Fields& totals) {
  return {settled(totals[field])};
}
Number take_complex(const Fields& totals) { return {settled(totals[0]), settled(totals[1])}; }
Number plus_zero(const Fields& totals) { return {totals[0] + 0, totals.size() > 1 ? totals[1] + 0 : Value()}; }

Number rescale(const Fields& totals) {
  const DType dtype = totals[0].dtype();
  const int beyond_range = exponent_bias(dtype) + fraction_bits(dtype) + 3;
  return {scale(totals[0], cast(max(min(totals[1], beyond_range), -beyond_range), signed_of_size(itemsize(dtype))))};
}

Value is_subnormal(Value x) { return abs(x) < std::ldexp(1.0, 1 - exponent_bias(x.dtype())); }
/// The bits of x, or of a subnormal x times 2^(the fraction's bits).
Value normal_word(Value x) {
  return word_of(select(is_subnormal(x), x * std::ldexp(1.0, fraction_bits(x.dtype())), x));
}

Value significand(Value x) {
  const DType dtype = x.dtype();
  const Value word = normal_word(x);
  const Value fraction = word & word.like_bits(sign_bit(dtype) | low_bits(fraction_bits(dtype)));
  return select(is_finite(x) & (x != 0), bitcast(fraction | encode_float(1, dtype), dtype), x);
}

Value exponent(Value x) {
  const DType dtype = x.dtype();
  const Value biased = (normal_word(x) & infinity_bits(dtype)) >> fraction_bits(dtype);
  return select(is_subnormal(x), biased - fraction_bits(dtype), biased) - exponent_bias(dtype);
}

}  // namespace

Fields choose(Value condition, const Fields& a, const Fields& b) {
  Fields chosen(a.size());
  for (int field = 0; field < length(a); ++field) chosen[field] = select(condition, a[field], b[field]);
  return chosen;
}

const Reduction sum_reduction{"sum", add, zero, plus_zero, true, true, "add"};
const Reduction signed_sum_reduction{"sum", add, negative_zero, take<0>, true};
const Reduction max_reduction{"max", extreme<true>, worst_maximum, take<0>, false, true, "maximum"};
const Reduction min_reduction{"min", extreme<false>, worst_minimum, take<0>, false, true, "minimum"};
const Reduction argmax_reduction{"argmax", first_extreme<true>, worst_maximum, take<1>};
const Reduction argmin_reduction{"argmin", first_extreme<false>, worst_minimum, take<1>};
const Reduction product_reduction{
    "prod",    [](const Fields& left, const Fields& right) { return Fields{left[0] * right[0]}; },
    one,       take<0>,
    true,      true,
    "multiply"};
const Reduction scaled_product_reduction{"prod", multiply_scaled, one, rescale, true};
const Reduction complex_product_reduction{"prod", multiply_complex, zero, take_complex, true};
const Reduction deviations_reduction{"var", merge_deviations, zero, take<1>, true, false};

const ElementwiseOp significand_op{"significand", {}, Domain::all, significand, {}, 8};
const ElementwiseOp exponent_op{"exponent", {}, Domain::all, exponent, {}, 5};

const Reduction* find_reduction(std::string_view op) {
  for (const Reduction* reduction : {&sum_reduction, &max_reduction, &min_reduction, &product_reduction}) {
    if (reduction->op == op) return reduction;
  }
  return nullptr;
}

}  // namespace isobit::math
