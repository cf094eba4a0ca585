#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "base/integers.h"
#include "isobit/dtype.h"
#include "isobit/scalar.h"

namespace isobit {

constexpr bool is_signed(DType dtype) { return dtype >= int8 && dtype <= int64; }
constexpr bool is_unsigned(DType dtype) { return dtype >= uint8 && dtype <= uint64; }
constexpr bool is_integer(DType dtype) { return is_signed(dtype) || is_unsigned(dtype); }
constexpr bool is_half(DType dtype) { return dtype == float16 || dtype == bfloat16; }
constexpr bool is_float(DType dtype) { return dtype >= float16 && dtype <= float64; }
constexpr bool is_complex(DType dtype) { return dtype >= complex64; }
constexpr bool is_inexact(DType dtype) { return is_float(dtype) || is_complex(dtype); }
constexpr int bit_width(DType dtype) { return 8 * itemsize(dtype); }

constexpr DType signed_of_size(int bytes) { return static_cast<DType>(static_cast<int>(int8) + floor_log2(bytes)); }
constexpr DType unsigned_of_size(int bytes) { return static_cast<DType>(static_cast<int>(uint8) + floor_log2(bytes)); }
/// The unsigned dtype that holds the bits of `dtype`.
constexpr DType bits_dtype(DType dtype) { return unsigned_of_size(itemsize(dtype)); }
/// The dtype that arithmetic on `dtype` is done in.
constexpr DType widened(DType dtype) { return is_half(dtype) ? float32 : dtype; }
/// The dtype of a complex number's parts. A real number is its own only part.
constexpr DType part_dtype(DType dtype) { return dtype == complex64 ? float32 : dtype == complex128 ? float64 : dtype; }
/// The complex dtype whose parts hold a real float.
constexpr DType complex_dtype(DType part) { return part == float64 ? complex128 : complex64; }

constexpr int fraction_bits(DType dtype) {
  return dtype == float16 ? 10 : dtype == bfloat16 ? 7 : dtype == float32 ? 23 : 52;
}
constexpr uint64_t sign_bit(DType dtype) { return uint64_t{1} << (bit_width(dtype) - 1); }
constexpr uint64_t infinity_bits(DType dtype) { return (sign_bit(dtype) - 1) & ~low_bits(fraction_bits(dtype)); }
constexpr int exponent_bias(DType dtype) { return static_cast<int>(infinity_bits(dtype) >> fraction_bits(dtype)) / 2; }
/// The positive quiet NaN with no payload: the only NaN that arithmetic gives.
constexpr uint64_t nan_bits(DType dtype) { return infinity_bits(dtype) | uint64_t{1} << (fraction_bits(dtype) - 1); }

/// The bits of the least value: -inf for floats.
constexpr uint64_t lowest_bits(DType dtype) {
  return is_float(dtype) ? sign_bit(dtype) | infinity_bits(dtype) : is_signed(dtype) ? sign_bit(dtype) : 0;
}
/// The bits of an integer dtype's greatest value.
constexpr uint64_t highest_bits(DType dtype) { return low_bits(bit_width(dtype) - (is_signed(dtype) ? 1 : 0)); }

/// The low bits of `word`, sign-extended if `dtype` is signed and zero-extended otherwise.
constexpr uint64_t extend(uint64_t word, DType dtype) {
  const int spare = 64 - bit_width(dtype);
  return is_signed(dtype) ? static_cast<uint64_t>(static_cast<int64_t>(word << spare) >> spare)
                          : word << spare >> spare;
}

/// `result_type`, or nothing where there is none.
std::optional<DType> promote(DType a, DType b);

/// The dtype a scalar has alone: bool, int64, `default_float` or the complex dtype with such parts.
DType default_dtype(const Scalar& scalar, DType default_float = default_dtype());
/// The dtype of an op between an array of `dtype` and some scalars.
DType promote(DType dtype, std::span<const Scalar> scalars, DType default_float = default_dtype());
/// Refuses a finite number that would be infinite in `dtype`, which is a default that the caller did not ask for.
void check_default_holds(std::string_view op, const Scalar& scalar, DType dtype);

/// Rounds to nearest-even in integer arithmetic, so the thread's floating-point mode has no say.
uint64_t encode_float(double value, DType dtype);
double decode_float(uint64_t bits, DType dtype);

/// The bits of `scalar` as a real `dtype`. A number that does not fit is an error that names `op`.
uint64_t encode(std::string_view op, const Scalar& scalar, DType dtype);

/// The bits of a number's real and imaginary parts, each of `part_dtype`.
using PartBits = std::array<uint64_t, 2>;
PartBits encode_parts(std::string_view op, const Scalar& scalar, DType dtype);

/// One element as it lies in memory.
void write_element(std::string_view op, const Scalar& scalar, DType dtype, std::byte* to);
Scalar read_element(const std::byte* from, DType dtype);

}  // namespace isobit
