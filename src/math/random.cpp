#include "math/random.h"

#include <cmath>
#include <numbers>
#include <utility>

#include "base/check.h"
#include "math/real/functions.h"

namespace isobit::math {
namespace {

PhiloxBlock block_of(Value key, Value number, Use use = Use::values) {
  return philox(key, {number, number >> 32, number.like(static_cast<int>(use)), number.like(0)});
}

/// The even and the odd one of the two neighbours among which this index falls, as uint32 or uint64.
std::pair<Value, Value> pair_at(Value key, Value index, DType dtype) {
  const PhiloxBlock block = block_of(key, index >> (dtype == uint64 ? 1 : 2));
  if (dtype == uint64) return {joined(block[0], block[1]), joined(block[2], block[3])};
  const Value is_first = (index & 2) == 0;
  return {convert(select(is_first, block[0], block[2]), dtype), convert(select(is_first, block[1], block[3]), dtype)};
}

/// Vector units convert signed integers best.
Value signed_to_float(Value word, DType dtype) {
  return convert(bitcast(word, signed_of_size(itemsize(dtype))), dtype);
}

Value derived_key(Value key, Value index) {
  const PhiloxBlock block = block_of(key, index, Use::keys);
  return joined(block[0], block[1]);
}

Value random_bits(Value key, Value index, DType dtype) {
  const auto [even, odd] = pair_at(key, index, dtype);
  return select((index & 1) == 0, even, odd);
}

Value random_fraction(Value key, Value index, DType dtype) {
  const int digits = fraction_bits(dtype) + 1;
  const Value word = random_bits(key, index, bits_dtype(dtype));
  return never_nan(signed_to_float(word >> (bit_width(dtype) - digits), dtype) * std::ldexp(1.0, -digits));
}

// A pair of words gives a radius and an angle, and so a pair of values.
Value random_normal(Value key, Value index, DType dtype) {
  const auto [for_radius, for_angle] = pair_at(key, index, bits_dtype(dtype));
  // A quarter of a turn makes the sine a cosine.
  const Value turn = select((index & 1) == 0, for_angle + (uint64_t{1} << (bit_width(dtype) - 2)), for_angle);
  return box_muller(for_radius, turn, dtype);
}

// The whole block is a fraction of 128 bits, so no value is likelier than another by more than a part in 2^64.
Value random_below(Value key, Value index, Value count) {
  const PhiloxBlock block = block_of(key, ir::bits(index));
  const Value upper = joined(block[2], block[3]);
  const Value carried = high_product(joined(block[0], block[1]), count);
  const Value carry = select(upper * count + carried < carried, count.like(1), 0);
  return select(count == 0, upper, high_product(upper, count) + carry);
}

constexpr int philox_cost = 60;

template <auto generate, auto... dtype>
constexpr ElementwiseOp generator(const char* name, int extra_cost = 0) {
  const auto build = [](Value key, Value index) { return generate(key, ir::bits(index), dtype...); };
  return {name, {}, Domain::all, build, {}, philox_cost + extra_cost};
}

constexpr ElementwiseOp bits32_op = generator<random_bits, uint32>("bits");
constexpr ElementwiseOp bits64_op = generator<random_bits, uint64>("bits");
constexpr ElementwiseOp uniform32_op = generator<random_fraction, float32>("uniform");
constexpr ElementwiseOp uniform64_op = generator<random_fraction, float64>("uniform");
constexpr ElementwiseOp normal32_op = generator<random_normal, float32>("normal", 50);
constexpr ElementwiseOp normal64_op = generator<random_normal, float64>("normal", 80);
constexpr ElementwiseOp below_op{"integers", {}, Domain::all, random_below, {}, philox_cost + 30};

void require_float(std::string_view op, DType dtype) {
  require<TypeError>(is_float(dtype), "{}: does not give {}; ask for a real float dtype", op, dtype);
}

}  // namespace

PhiloxBlock philox(Value key, PhiloxBlock counter) {
  Value key_low = key;
  Value key_high = key >> 32;
  for (int round = 0; round < 10; ++round) {
    const Value first = mul_halves(counter[0], 0xD2511F53U);
    const Value second = mul_halves(counter[2], 0xCD9E8D57U);
    counter = {(second >> 32) ^ counter[1] ^ key_low, second, (first >> 32) ^ counter[3] ^ key_high, first};
    key_low = key_low + 0x9E3779B9U;
    key_high = key_high + 0xBB67AE85U;
  }
  return counter;
}

Value joined(Value low, Value high) { return (low & low_bits(32)) | (high << 32); }

Value open_fraction(Value word, DType dtype) {
  const double unit = std::ldexp(1.0, -bit_width(dtype));
  return fma(signed_to_float(word >> 1, dtype), 2 * unit, unit);
}

Value box_muller(Value for_radius, Value for_angle, DType dtype) {
  const double unit = std::ldexp(1.0, -bit_width(dtype));
  const Value radius = sqrt(-2 * log_of_normal(open_fraction(for_radius, dtype)));
  return never_nan(radius * sin_of_small(signed_to_float(for_angle, dtype) * (2 * std::numbers::pi * unit)));
}

const ElementwiseOp split_op = generator<derived_key>("split");

const ElementwiseOp& bits_op(DType dtype) {
  require<TypeError>(is_unsigned(dtype), "bits: does not give {}; ask for an unsigned dtype, and view that", dtype);
  return dtype == uint64 ? bits64_op : bits32_op;
}

const ElementwiseOp& uniform_op(DType dtype) {
  require_float("uniform", dtype);
  return dtype == float64 ? uniform64_op : uniform32_op;
}

const ElementwiseOp& normal_op(DType dtype) {
  require_float("normal", dtype);
  return dtype == float64 ? normal64_op : normal32_op;
}

const ElementwiseOp& integers_op(DType dtype) {
  require<TypeError>(is_integer(dtype), "integers: does not give {}; ask for an integer dtype", dtype);
  return below_op;
}

void check_uniform_range(double low, double high, DType dtype) {
  const double width = rounded(rounded(high, dtype) - rounded(low, dtype), widened(dtype));
  require(width > 0 && std::isfinite(width), "uniform: from {} to {} is no range of a finite, positive width in {}",
          low, high, dtype);
}

void check_integers_range(__int128 low, __int128 high, DType dtype) {
  require(low < high, "integers: no integer lies in [{}, {}); high must be above low", low, high);
  require<OverflowError>(low >= -static_cast<__int128>(lowest_bits(dtype)) && high - 1 <= highest_bits(dtype),
                         "integers: [{}, {}) does not fit {}; use a wider dtype", low, high, dtype);
}

}  // namespace isobit::math
