#include "ops/attention/kernels/formula.h"

#include <cmath>
#include <numbers>

#include "math/real/functions.h"

namespace isobit::ops::attention {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

/// Adding this rounds a float32 to a whole number, which lands in its low bits.
constexpr double rounder = 0x1.8p23;
constexpr int float_bias = exponent_bias(float32);

/// Moves the whole number that `rounder` has been added to into the place of a float32's exponent.
Value as_exponent(Value rounded) { return number_bits(rounded, int32) << fraction_bits(float32); }

/// 2^fraction to one part in 10,000, from -½ to ½.
Value significand_of(Value fraction) {
  // NOLINTNEXTLINE(modernize-use-std-numbers): a minimax fit, whose linear term is only near ln 2.
  constexpr std::array coefficients{1.0, 0x1.62f5fap-1, 0x1.f00c54p-3, 0x1.c2a222p-5};
  return math::polynomial(fraction, coefficients);
}

/// 2^(x - shift), for a whole `shift`. It is +0 from 2^-127 down, and anything for a NaN.
Value short_exp2(Value x, Value shift) {
  const Value bounded = max(x, shift - float_bias);
  const Value rounded = bounded + (rounder - shift);
  const Value significand = significand_of(bounded - (rounded - (rounder - shift)));
  return bitcast(number_bits(significand, int32) + as_exponent(rounded), float32);
}

/// The same for 2^x, in one more step, so that a NaN stays a NaN.
Value short_exp2(Value x) {
  const Value bounded = max(x, -float_bias);
  const Value rounded = bounded + (rounder + float_bias);
  return significand_of(bounded - (rounded - (rounder + float_bias))) * bitcast(as_exponent(rounded), float32);
}

}  // namespace

FormulaArguments FormulaArguments::pass(runtime::Launch& launch, const Settings& settings, DType dtype) {
  const auto real = [&](double x) { return launch.pass(encode_float(x, widened(dtype))); };
  const bool has_softcap = settings.softcap > 0;
  return {.order = {dtype, settings.order},
          .has_softcap = has_softcap,
          .has_dropout = settings.dropout > 0,
          .scale = real(settings.scale),
          .inner = real(has_softcap ? settings.scale / settings.softcap : 0),
          .outer = real((has_softcap ? settings.softcap : settings.scale) * (settings.order != nullptr ? log2e : 1)),
          .last_dropped = launch.pass(static_cast<uint64_t>(std::ceil(settings.dropout * 0x1p32)) - 1),
          .kept_factor = real(settings.dropout < 1 ? 1 / (1 - settings.dropout) : 0)};
}

Formula::Formula(KernelBuilder& builder, const FormulaArguments& arguments)
    : order(arguments.order),
      dtype(widened(order.dtype)),
      has_dropout(arguments.has_dropout),
      scale_(builder.argument(arguments.scale, dtype)),
      inner_(arguments.has_softcap ? builder.argument(arguments.inner, dtype) : Value()),
      outer_(builder.argument(arguments.outer, dtype)),
      last_dropped_(builder.argument(arguments.last_dropped, uint32)),
      kept_factor_(builder.argument(arguments.kept_factor, dtype)) {}

Formula::Score Formula::score(Value product, Value lse) const {
  const Value capped = inner_.exists() ? math::tanh_of_mostly_small(product * inner_) : product;
  return {is_one_pass() && lse.exists() ? fma(capped, outer_, -lse) : capped * outer_,
          inner_.exists() ? fma(-capped, capped, 1) : Value()};
}

Value Formula::biased(Value score, Value bias) const { return is_one_pass() ? fma(bias, log2e, score) : score + bias; }

// The mixing function is MurmurHash3's finalizer, less its last step, which changes only the low bits.
Value Formula::unless_dropped(Value x, Value seed, Value slot) const {
  if (!has_dropout) return x;
  Value word = seed + bits(slot) * dropout_step;
  word = (word ^ (word >> 16)) * 0x85ebca6bU;
  word = (word ^ (word >> 13)) * 0xc2b2ae35U;
  return select(word > last_dropped_, x, 0);
}

Value Formula::tree_weight(Value score, Value top) { return math::exp(score - max(top, least_finite(top.dtype()))); }

// Weights go up to 2^headroom, which keeps small ones out of float16's subnormals.
int Formula::headroom() const { return order.dtype == float16 ? exponent_bias(float16) : 0; }

Totals Formula::no_totals(int lanes) const {
  const Value zero = scale_.builder().constant({dtype, lanes}, 0);
  return {zero.like(least_finite(dtype)), zero, zero};
}

// With such coarse steps a top seldom moves, and so the sums seldom need rescaling.
Value Formula::raised(Value top, Value greatest_score) {
  constexpr double step = 8;
  return max(top, math::ceil(greatest_score * (1 / step)) * step);
}

Value Formula::shrinkage(Value from, Value to) {
  return bitcast(as_exponent(max(from - to, -float_bias) + (rounder + float_bias)), float32);
}

Value Formula::is_huge(Value top) { return !(abs(top) < 0x1p21); }

Value Formula::weight(Value score, Value top) const {
  const Value excess = select(is_huge(top), top, 0);
  return modest_weight(score - excess, top - excess);
}

Value Formula::modest_weight(Value score, Value top) const { return short_exp2(score, top - headroom()); }

Formula::Join Formula::join(const Totals& left, const Totals& right) {
  const Value top = max(left.top, right.top);
  Join join{{top, {}, {}}, shrinkage(left.top, top), shrinkage(right.top, top)};
  join.totals.divisor = join.joined(left.divisor, right.divisor);
  join.totals.sum = join.joined(left.sum, right.sum);
  return join;
}

Formula::Ending Formula::end(Totals totals, Value sink) const {
  if (!is_one_pass()) {
    const Value sum = sink.exists() ? totals.sum + tree_weight(sink, totals.top) : totals.sum;
    const Value is_empty = totals.top == -HUGE_VAL;
    const Value checked = select(totals.top == least_finite(dtype), std::nan(""), sum);
    return {select(is_empty, HUGE_VAL, checked), totals.top + math::log(checked)};
  }
  Value factor = kept_factor_;
  if (sink.exists()) {
    const Value score = sink * log2e;
    const Value top = raised(score.like(least_finite(dtype)), score);
    const Value own = weight(score, top);
    const Join all = join(totals, {top, own, own});
    totals = all.totals;
    factor = factor * all.left_factor;
  }
  // Below a top that is not finite, the weights and the sums may be anything.
  const Value is_sound = math::is_finite(totals.top);
  return {select(is_sound, select(totals.divisor == 0, 0, factor / totals.divisor), std::nan("")),
          select(is_sound, fma(totals.top - headroom(), ln2, math::log(totals.sum)), std::nan(""))};
}

Value Formula::result(Value weighted, Value normalizer) const {
  if (is_one_pass()) return finished(weighted, normalizer);
  const Value mean = (weighted + 0.0) / normalizer;
  return has_dropout ? mean * kept_factor_ : mean;
}

// A matrix unit may give a zero either sign, and the tensor kernels tell no infinity from a NaN.
Value Formula::finished(Value sum, Value factor) const {
  return fma(sum, factor, is_one_pass() ? sum - sum : sum.like(0));
}

Formula::Gradient Formula::gradient(const Score& score, Value incoming, const Fields& numbers, Value slot) const {
  const Value probability = is_one_pass() ? short_exp2(min(score.value, 0)) : math::exp(score.value - numbers[0]);
  const Value seed = has_dropout ? numbers[2] : Value();
  const Value excess = (has_dropout ? unless_dropped(incoming * kept_factor_, seed, slot) : incoming) - numbers[1];
  const Value of_score = probability * excess;
  return {unless_dropped(probability, seed, slot), of_score, score.slope.exists() ? of_score * score.slope : of_score};
}

}  // namespace isobit::ops::attention
