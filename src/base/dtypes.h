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

// The traits below follow from the table in isobit/dtype.h.
using detail::DTypeKind;
using detail::row_of;

constexpr bool is_signed(DType dtype) { return row_of(dtype).kind == DTypeKind::signed_integer; }
constexpr bool is_unsigned(DType dtype) { return row_of(dtype).kind == DTypeKind::unsigned_integer; }
constexpr bool is_integer(DType dtype) { return is_signed(dtype) || is_unsigned(dtype); }
constexpr bool is_float(DType dtype) { return row_of(dtype).kind == DTypeKind::real_float; }
constexpr bool is_half(DType dtype) { return is_float(dtype) && itemsize(dtype) == 2; }
constexpr bool is_complex(DType dtype) { return row_of(dtype).kind == DTypeKind::complex_float; }
constexpr bool is_inexact(DType dtype) { return is_float(dtype) || is_complex(dtype); }
constexpr int bit_width(DType dtype) { return 8 * itemsize(dtype); }

constexpr DType signed_of_size(int bytes) { return detail::signed_by_size[bytes]; }
constexpr DType unsigned_of_size(int bytes) { return detail::unsigned_by_size[bytes]; }
/// The unsigned dtype that holds the bits of a real `dtype`.
constexpr DType bits_dtype(DType dtype) { return unsigned_of_size(itemsize(dtype)); }
/// The dtype that arithmetic on `dtype` is done in.
constexpr DType widened(DType dtype) { return row_of(dtype).computed_in.value_or(dtype); }
/// Whether it is a float that is only stored, and is widened for all arithmetic.
constexpr bool is_narrow_float(DType dtype) { return widened(dtype) != dtype; }
/// The dtype of a complex number's parts. A real number is its own only part.
constexpr DType part_dtype(DType dtype) { return row_of(dtype).part.value_or(dtype); }

constexpr int exponent_bits(DType dtype) { return row_of(dtype).exponent_bits; }
constexpr int fraction_bits(DType dtype) { return row_of(dtype).fraction_bits; }
constexpr uint64_t sign_bit(DType dtype) { return uint64_t{1} << (bit_width(dtype) - 1); }
constexpr uint64_t infinity_bits(DType dtype) { return low_bits(exponent_bits(dtype)) << fraction_bits(dtype); }
constexpr int exponent_bias(DType dtype) { return static_cast<int>(low_bits(exponent_bits(dtype)) / 2); }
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

/// Like `result_type`, but returns nothing where that throws.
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
inline double least_finite(DType dtype) { return decode_float(lowest_bits(dtype) - 1, dtype); }

/// The bits of `scalar` as a real `dtype`. A number that does not fit is an error that names `op`.
uint64_t encode(std::string_view op, const Scalar& scalar, DType dtype);

/// The bits of a number's real and imaginary parts, each of `part_dtype`.
using PartBits = std::array<uint64_t, 2>;
PartBits encode_parts(std::string_view op, const Scalar& scalar, DType dtype);

/// These write and read one element as it lies in memory.
void write_element(std::string_view op, const Scalar& scalar, DType dtype, std::byte* to);
Scalar read_element(const std::byte* from, DType dtype);

}  // namespace isobit
