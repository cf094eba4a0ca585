#pragma once

#include <array>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace isobit {

/// A new dtype goes at the end, so that the others keep their numbers. It needs a row in the table below.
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

namespace detail {

enum class DTypeKind : std::uint8_t { boolean, signed_integer, unsigned_integer, real_float, complex_float };

/// One row of the table of dtypes. Every trait of a dtype follows from its row, and none from its place in the enum.
struct DTypeRow {
  std::string_view name{};
  /// Its name in generated source and, in capitals, in a safetensors file.
  std::string_view short_name{};
  DTypeKind kind = DTypeKind::boolean;
  /// In bytes.
  int size = 0;
  /// A real float has a sign bit and these two fields, with infinities and NaNs as in IEEE 754.
  int exponent_bits = 0;
  int fraction_bits = 0;
  /// The dtype that its arithmetic is done in, if that is another.
  std::optional<DType> computed_in{};
  /// The dtype of a complex number's parts.
  std::optional<DType> part{};
  /// False for a dtype that NumPy gets from the package ml_dtypes.
  bool is_in_numpy = true;
};

// The table is a switch, so that an enumerator with no row does not compile.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
constexpr DTypeRow describe(DType dtype) {
  using enum DTypeKind;
  // clang-format off
  switch (dtype) {
    case bool_:      return {.name = "bool",       .short_name = "bool", .kind = boolean,          .size = 1};
    case int8:       return {.name = "int8",       .short_name = "i8",   .kind = signed_integer,   .size = 1};
    case int16:      return {.name = "int16",      .short_name = "i16",  .kind = signed_integer,   .size = 2};
    case int32:      return {.name = "int32",      .short_name = "i32",  .kind = signed_integer,   .size = 4};
    case int64:      return {.name = "int64",      .short_name = "i64",  .kind = signed_integer,   .size = 8};
    case uint8:      return {.name = "uint8",      .short_name = "u8",   .kind = unsigned_integer, .size = 1};
    case uint16:     return {.name = "uint16",     .short_name = "u16",  .kind = unsigned_integer, .size = 2};
    case uint32:     return {.name = "uint32",     .short_name = "u32",  .kind = unsigned_integer, .size = 4};
    case uint64:     return {.name = "uint64",     .short_name = "u64",  .kind = unsigned_integer, .size = 8};
    case float16:    return {.name = "float16",    .short_name = "f16",  .kind = real_float,       .size = 2,
                             .exponent_bits = 5, .fraction_bits = 10, .computed_in = float32};
    case bfloat16:   return {.name = "bfloat16",   .short_name = "bf16", .kind = real_float,       .size = 2,
                             .exponent_bits = 8, .fraction_bits = 7, .computed_in = float32, .is_in_numpy = false};
    case float32:    return {.name = "float32",    .short_name = "f32",  .kind = real_float,       .size = 4,
                             .exponent_bits = 8, .fraction_bits = 23};
    case float64:    return {.name = "float64",    .short_name = "f64",  .kind = real_float,       .size = 8,
                             .exponent_bits = 11, .fraction_bits = 52};
    case complex64:  return {.name = "complex64",  .short_name = "c64",  .kind = complex_float,    .size = 8,
                             .part = float32};
    case complex128: return {.name = "complex128", .short_name = "c128", .kind = complex_float,    .size = 16,
                             .part = float64};
  }
  // clang-format on
  return {};
}
#pragma GCC diagnostic pop

constexpr std::size_t count_dtypes() {
  std::size_t count = 0;
  while (describe(static_cast<DType>(count)).size > 0) ++count;
  return count;
}

inline constexpr auto dtype_table = [] {
  std::array<DTypeRow, count_dtypes()> rows{};
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = describe(static_cast<DType>(i));
  return rows;
}();

constexpr const DTypeRow& row_of(DType dtype) { return dtype_table[static_cast<std::size_t>(dtype)]; }

/// For one kind of integer, the dtypes that have 1, 2, 4 and 8 bytes, at those places.
constexpr std::array<DType, 9> integers_of(DTypeKind kind) {
  std::array<DType, 9> by_size{};
  for (std::size_t i = 0; i < dtype_table.size(); ++i) {
    if (dtype_table[i].kind == kind) by_size[static_cast<std::size_t>(dtype_table[i].size)] = static_cast<DType>(i);
  }
  return by_size;
}
inline constexpr auto signed_by_size = integers_of(DTypeKind::signed_integer);
inline constexpr auto unsigned_by_size = integers_of(DTypeKind::unsigned_integer);

}  // namespace detail

inline constexpr auto all_dtypes = [] {
  std::array<DType, detail::dtype_table.size()> all{};
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<DType>(i);
  return all;
}();

/// NumPy's name for the dtype.
constexpr std::string_view name(DType dtype) { return detail::row_of(dtype).name; }

/// Bytes per element.
constexpr int itemsize(DType dtype) { return detail::row_of(dtype).size; }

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
/// Describes a real float, or a complex number's parts.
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
    return (std::is_signed_v<T> ? detail::signed_by_size : detail::unsigned_by_size)[sizeof(T)];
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
