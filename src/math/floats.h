#pragma once

#include <array>
#include <initializer_list>
#include <span>

#include "ir/builder.h"

// The building blocks of the float functions. Everything here takes float32 or float64.
namespace isobit::math {

using ir::Value;

/// A polynomial's coefficients from the lowest order up, or a constant's parts from the largest down.
struct Coefficients {
  std::initializer_list<double> in_float32;
  std::initializer_list<double> in_float64;

  /// The list for the dtype of `x`.
  std::span<const double> like(Value x) const { return x.dtype() == float32 ? in_float32 : in_float64; }
};

Value polynomial(Value x, std::span<const double> coefficients);
inline Value polynomial(Value x, const Coefficients& coefficients) { return polynomial(x, coefficients.like(x)); }

/// Evaluates x + x³·P(x²).
Value odd_polynomial(Value x, const Coefficients& coefficients);

/// Returns 2^(share · p) for a float of p significant bits. One term is lost beside another that is 2^p times larger.
double precision_power(Value x, double share);

Value is_finite(Value x);
Value is_infinite(Value x);

/// The bits of `x` as a signed integer. A NaN may give the bits of any NaN.
Value word_of(Value x);
/// Marks a value that is not used where it is NaN, so the kernel need not make that NaN canonical.
Value never_nan(Value x);
/// Flips the sign of `x` if the top bit of `word` is set. The result is `never_nan`.
Value flip_sign(Value x, Value word);
/// Turns f(|x|) into f(x), for an odd function that gives NaN for NaN.
Value with_sign_of(Value magnitude, Value x);

/// An integer below 2^22 in size, in two forms.
struct Integer {
  Value as_float;
  /// The integer, plus the offset that was asked for, in the low 22 bits.
  Value low_bits;
};
/// Rounds x·factor to nearest.
Integer nearest_integer(Value x, double factor, int offset = 0);
/// These convert between a small integer and a float of its width, since some vector units cannot convert int64.
Value small_to_integer(Value x);
Value small_to_float(Value k, DType dtype);

/// Returns 2^k, which must be a normal number.
Value power_of_two(Value k, DType dtype);
/// Returns x·2^k, where k may be twice as large as above. If `x` is near 1, a subnormal result is rounded only once.
Value scale(Value x, Value k);

/// Gives `rare()` in the lanes where `is_rare` holds, and `usual` elsewhere. `rare()` runs only if a lane needs it.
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

/// A double-word number, which is finite and has twice a float's precision: high + low, where high is the nearest
/// float. Without `low`, it is `high` exactly. Arithmetic on it does not keep the sign of a zero.
struct Wide {
  Value high;
  Value low{};
};

/// A constant, in the type of `x`.
Wide wide_constant(const Coefficients& parts, Value x);

Wide exact_sum(Value a, Value b);
/// A quicker `exact_sum`, where `larger` is zero or no smaller in size than `smaller`.
Wide ordered_sum(Value larger, Value smaller);
Wide exact_product(Value a, Value b);

Wide operator+(Wide a, Wide b);
Wide operator-(Wide a, Wide b);
Wide operator*(Wide a, Wide b);
Wide operator/(Wide a, Wide b);
Wide sqrt(Wide x);

/// The product with a power of two, of either sign.
Wide times_exactly(Wide x, ir::Input factor);
Wide select(Value condition, Wide a, Wide b);

}  // namespace isobit::math
