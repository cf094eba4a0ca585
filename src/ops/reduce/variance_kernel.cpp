#include "ops/reduce/variance_kernel.h"

#include <cmath>

#include "fusion/plan.h"
#include "math/floats.h"

namespace isobit::ops {
namespace {

constexpr int variances_per_group = 256;
constexpr int limb_bits = 32;
constexpr uint64_t limb_mask = low_bits(limb_bits);

/// An integer modulo 2^256, in base 2^32 from the lowest limb up. Each limb is a uint64, with room for carries.
using Limbs = std::array<Value, 8>;
/// An unsigned integer in words of 64 bits, from the lowest up.
using LongWords = std::array<Value, 4>;

/// Adds word · 2^shift.
void add_shifted(Limbs& sum, Value word, int shift) {
  const int first = shift / limb_bits;
  const int within = shift % limb_bits;
  const Value rest = word >> (limb_bits - within);
  const std::array pieces{(word << within) & limb_mask, rest & limb_mask, rest >> limb_bits};
  for (int i = 0; i < length(pieces) && first + i < length(sum); ++i) sum[first + i] = sum[first + i] + pieces[i];
}

Limbs carried(Limbs x) {
  for (int i = 0; i < length(x); ++i) {
    if (i + 1 < length(x)) x[i + 1] = x[i + 1] + (x[i] >> limb_bits);
    x[i] = x[i] & limb_mask;
  }
  return x;
}

Limbs plus_product(Limbs sum, std::span<const Value> a, std::span<const Value> b) {
  for (int i = 0; i < length(a); ++i) {
    for (int j = 0; j < length(b); ++j) add_shifted(sum, mul_halves(a[i], b[j]), limb_bits * (i + j));
  }
  return carried(sum);
}

Limbs complement(Limbs x) {
  for (Value& limb : x) limb = limb ^ limb_mask;
  return x;
}

/// N·Σx² - (Σx)², which is below 2^240.
LongWords variance_numerator(const std::vector<VarianceTerm>& terms, Value count,
                             const std::function<Value(int)>& load) {
  Limbs zero;
  zero.fill(count.like(0));
  Limbs sum = zero;
  Limbs squares = zero;
  for (int number = 0; number < length(terms); ++number) {
    const auto [half, other, first_bit] = terms[number];
    // The product of unlike halves is in the square twice.
    const int shift = first_bit + limb_bits * (half + std::max(other, 0)) + (other > half ? 1 : 0);
    add_shifted(other < 0 ? sum : squares, load(number), shift);
  }
  sum = carried(sum);
  squares = carried(squares);
  const std::span<const Value> total = std::span(sum).first(4);
  const Limbs scaled = plus_product(zero, std::span(squares).first(6), std::array{count, count >> limb_bits});
  // a - b is ~(~a + b).
  const Limbs limbs = complement(plus_product(complement(scaled), total, total));
  LongWords words;
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = limbs[2 * i] | limbs[2 * i + 1] << limb_bits;
  return words;
}

/// `count` is below 64, or a multiple of it.
LongWords shifted_up(const LongWords& x, int count) {
  const auto word = [&](int i) { return i >= 0 ? x[i] : x[0].like(0); };
  LongWords result;
  for (int i = 0; i < length(x); ++i)
    result[i] = count % 64 == 0 ? word(i - count / 64) : word(i) << count | word(i - 1) >> (64 - count);
  return result;
}

/// Long division, a bit at a time. The top two words of the dividend hold the remainder.
class LongDivision {
 public:
  /// The divisor is below 2^127, and is more than half of those two words.
  LongDivision(const LongWords& dividend, Value low, Value high)
      : rest_(dividend.begin(), dividend.end()), low_(low), high_(high) {}

  Value next_bit() const {
    LongWords x{rest_[0].get(), rest_[1].get(), rest_[2].get(), rest_[3].get()};
    const Value taken = high_ + select(x[2] < low_, low_.like(1), 0);
    const Value fits = x[3] >= taken;
    x[2] = select(fits, x[2] - low_, x[2]);
    x[3] = select(fits, x[3] - taken, x[3]);
    x = shifted_up(x, 1);
    for (int i = 0; i < length(x); ++i) rest_[i].set(x[i]);
    return select(fits, low_.like(1), 0);
  }
  /// Zero if the bits so far are the whole quotient.
  Value left_over() const { return rest_[0].get() | rest_[1].get() | rest_[2].get() | rest_[3].get(); }

 private:
  std::vector<ir::Variable> rest_;
  Value low_;
  Value high_;
};

/// The first bits of the quotient or of its root, from the units down. The last is also set if any later one is, so
/// that rounding them gives what rounding the exact value does.
Value leading_bits(const LongDivision& division, int count, bool takes_root) {
  const Value first = division.next_bit();
  const ir::Variable found(first);
  const ir::Variable excess(first.like(0));
  first.builder().for_range(1, first.builder().constant({int32}, count), 1, [&](Value /*step*/) {
    const Value bit = division.next_bit();
    if (!takes_root) return found.set(found.get() << 1 | bit);
    const Value brought_down = excess.get() << 2 | bit << 1 | division.next_bit();
    const Value trial = found.get() << 2 | 1;
    const Value fits = brought_down >= trial;
    excess.set(select(fits, brought_down - trial, brought_down));
    found.set(found.get() << 1 | select(fits, first.like(1), 0));
  });
  return found.get() | select((division.left_over() | excess.get()) != 0, first.like(1), 0);
}

struct VarianceKernel {
  int element_bits;
  int term_bits;
  DType dtype;
  bool takes_root;
  int sums;
  int out;
  Argument result_count;
  Argument element_count;
  /// N·divisor is (high · 2^64 + low) · 2^exponent.
  Argument divisor_low;
  Argument divisor_high;
  Argument divisor_exponent;

  void build(KernelBuilder& builder) const {
    const DType wide = widened(dtype);
    const Value results = builder.argument(result_count);
    const Value count = builder.argument(element_count, uint64);
    const Value low = builder.argument(divisor_low, uint64);
    const Value high = builder.argument(divisor_high, uint64);
    builder.for_each_item(results, variances_per_group, [&](Value item) {
      LongWords x = variance_numerator(variance_terms(element_bits, term_bits), count,
                                       [&](int term) { return builder.load({sums, results * term + item}); });
      Value exponent = 128 - builder.argument(divisor_exponent);
      const auto shift_if = [&](Value condition, int by) {
        const LongWords up = shifted_up(x, by);
        for (int i = 0; i < length(x); ++i) x[i] = select(condition, up[i], x[i]);
        exponent = select(condition, exponent - by, exponent);
      };
      // The leading bit goes to place 253 or 254, whichever leaves an even exponent.
      shift_if(((x[3] | x[2]) == 0) & ((x[1] >> 62) == 0), 128);
      shift_if((x[3] == 0) & ((x[2] >> 62) == 0), 64);
      for (int by = 32; by > 0; by /= 2) shift_if((x[3] >> (62 - by)) == 0, by);
      shift_if((exponent & 1) != 0, 1);

      // The quotient lies between 1/4 and 2, and rounding needs two bits beyond the result's.
      const int bit_count = fraction_bits(dtype) + 5;
      const Value significand = convert(leading_bits(LongDivision(x, low, high), bit_count, takes_root), wide) *
                                std::ldexp(1.0, 1 - bit_count);
      const int beyond_range = exponent_bias(wide) + fraction_bits(wide) + 5;
      const Value power = max(min(takes_root ? exponent >> 1 : exponent, beyond_range), -beyond_range);
      builder.store({out, item}, math::scale(significand, wide == float32 ? convert(power, int32) : power));
    });
  }
};

}  // namespace

std::vector<VarianceTerm> variance_terms(int element_bits, int term_bits) {
  const int halves = element_bits > limb_bits ? 2 : 1;
  const int half_bits = element_bits / halves;
  std::vector<VarianceTerm> terms;
  for (int half = 0; half < halves; ++half) {
    for (int bit = 0; bit < half_bits; bit += term_bits) terms.push_back({half, -1, bit});
    for (int other = half; other < halves; ++other) {
      for (int bit = 0; bit < 2 * half_bits; bit += term_bits) terms.push_back({half, other, bit});
    }
  }
  return terms;
}

void VarianceFromSums::operator()(Plan& plan, Tensors operands, Tensors results) const {
  // N·divisor is exactly `scaled` · 2^exponent, with the leading bit of `scaled` at place 126.
  int exponent = 0;
  const auto significand = static_cast<uint64_t>(std::ldexp(std::frexp(divisor, &exponent), 53));
  unsigned __int128 scaled = static_cast<unsigned __int128>(significand) * count;
  for (exponent -= 53; scaled >> 126 == 0; --exponent) scaled <<= 1;
  constexpr int64_t work_per_result = 32;
  const Tensor sums = fusion::packed(plan, operands[0]);
  const int64_t size = results[0].size();
  LaunchBuilder launch(plan, "variance", groups_for(size, variances_per_group, plan.target), size * work_per_result);
  launch.finish(VarianceKernel{.element_bits = element_bits,
                               .term_bits = variance_term_bits(count),
                               .dtype = dtype,
                               .takes_root = takes_root,
                               .sums = launch.read(sums),
                               .out = launch.write(results[0]),
                               .result_count = launch.pass(size),
                               .element_count = launch.pass(count),
                               .divisor_low = launch.pass(static_cast<uint64_t>(scaled)),
                               .divisor_high = launch.pass(static_cast<uint64_t>(scaled >> 64)),
                               .divisor_exponent = launch.pass(exponent)});
}

}  // namespace isobit::ops
