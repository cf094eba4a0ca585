#pragma once

#include <array>
#include <bit>
#include <complex>
#include <concepts>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace isobit {

enum class DType : std::uint8_t {
  bool_,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};
using enum DType;

inline constexpr std::array all_dtypes{bool_,  int8,    int16,    int32,   int64,   uint8,     uint16,    uint32,
                                       uint64, float16, bfloat16, float32, float64, complex64, complex128};

/// NumPy's name for the dtype.
std::string_view name(DType dtype);

/// Bytes per element.
constexpr int itemsize(DType dtype) {
  constexpr std::array<int, all_dtypes.size()> sizes{1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
  return sizes[static_cast<int>(dtype)];
}

/// The float that a result has when no array and no argument names one. Complex numbers have parts of it.
DType default_dtype();
/// Takes float32, which it is at first, or float64. It holds for every thread.
void set_default_dtype(DType dtype);

/// The dtype that an op on both gives. Throws TypeError for uint64 with a signed integer.
DType result_type(DType a, DType b);

/// Whether an op on both gives `to`, and `from` is of the same kind or is a real float that becomes complex.
bool can_cast(DType from, DType to);

/// Whether it is of a kind: "bool", "signed integer", "unsigned integer", "integral", "real floating",
/// "complex floating" or "numeric".
bool isdtype(DType dtype, std::string_view kind);

struct FloatInfo {
  int bits;
  double eps;
  double max;
  double min;
  double smallest_normal;
  DType dtype;
};
/// Of a real float, or of a complex number's parts.
FloatInfo finfo(DType dtype);

struct IntegerInfo {
  int bits;
  std::uint64_t max;
  std::int64_t min;
  DType dtype;
};
IntegerInfo iinfo(DType dtype);

/// The dtype of a C++ arithmetic or complex type.
template <class T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= 8)
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return bool_;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? float32 : float64;
  } else {
    return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? int8 : uint8) + std::countr_zero(sizeof(T)));
  }
}
template <std::same_as<std::complex<float>>>
constexpr DType dtype_of() {
  return complex64;
}
template <std::same_as<std::complex<double>>>
constexpr DType dtype_of() {
  return complex128;
}

}  // namespace isobit
