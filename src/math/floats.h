#pragma once

#include <array>
#include <initializer_list>
#include <span>

#include "ir/builder.h"

// What the float functions are made of. Everything here takes float32 or float64.
namespace isobit::math {

using ir::Value;

/// A polynomial's coefficients from the lowest order up, or a constant's parts from the largest down.
struct Terms {
  std::initializer_list<double> in_float32;
  std::initializer_list<double> in_float64;

  /// The list for the dtype of `x`.
  std::span<const double> like(Value x) const { return x.dtype() == float32 ? in_float32 : in_float64; }
};

Value polynomial(Value x, std::span<const double> coefficients);
inline Value polynomial(Value x, const Terms& coefficients) { return polynomial(x, coefficients.like(x)); }

/// x + x³·P(x²).
Value odd_polynomial(Value x, const Terms& coefficients);

/// 2^(share · the fraction's bits): the size beyond which a term is lost beside another.
double precision_power(Value x, double share);

Value is_finite(Value x);
Value is_infinite(Value x);

/// The bits of `x` as a signed integer; for NaN, those of any NaN.
Value word_of(Value x);
/// For a value that is not used where it is NaN. It spares the kernel making NaN canonical.
Value never_nan(Value x);
/// Flips the sign of `x` if the top bit of `word` is set. The result is `never_nan`.
Value flip_sign(Value x, Value word);
/// From f(|x|) to f(x), for an odd function that gives NaN for NaN.
Value with_sign_of(Value magnitude, Value x);

/// An integer below 2^22 in size, in two forms.
struct Integer {
  Value as_float;
  /// The integer, plus the offset that was asked for, in the low 22 bits.
  Value low_bits;
};
/// Rounds x·factor to nearest.
Integer nearest_integer(Value x, double factor, int offset = 0);
/// Between a small integer and the float of the same width. Not every vector unit converts 64-bit integers.
Value small_to_integer(Value x);
Value small_to_float(Value k, DType dtype);

/// 2^k, which must be a normal number.
Value power_of_two(Value k, DType dtype);
/// x·2^k, for twice the range of k. A subnormal result of an `x` near 1 is rounded once.
Value scale(Value x, Value k);

/// `usual`, but `rare()` in the lanes that are marked. That is computed only when there is such a lane.
template <std::size_t count>
std::array<Value, count> unless_rare(std::array<Value, count> usual, Value is_rare, const auto& rare) {
  const std::vector<ir::Variable> results(usual.begin(), usual.end());
  is_rare.builder().if_rarely(any(is_rare), [&] {
    const std::array<Value, count> others = rare();
    for (std::size_t i = 0; i < count; ++i) results[i].set(select(is_rare, others[i], usual[i]));
  });
  for (std::size_t i = 0; i < count; ++i) usual[i] = results[i].get();
  return usual;
}
Value unless_rare(Value usual, Value is_rare, const auto& rare) {
  return unless_rare(std::array{usual}, is_rare, [&] { return std::array{rare()}; })[0];
}

}  // namespace isobit::math
