#include "base/dtypes.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "base/check.h"

namespace isobit {
namespace {

static_assert(std::ranges::all_of(all_dtypes, [](DType dtype) {
  return !is_float(dtype) || 1 + exponent_bits(dtype) + fraction_bits(dtype) == bit_width(dtype);
}));

std::atomic<DType> chosen_float = float32;

/// The complex dtype whose parts hold a real float.
DType complex_dtype(DType part) { return part == float64 ? complex128 : complex64; }

/// Whether the float `wide` has every value of the float `other`.
bool covers(DType wide, DType other) {
  return exponent_bits(wide) >= exponent_bits(other) && fraction_bits(wide) >= fraction_bits(other);
}

/// The float nearest to ±significand · 2^exponent.
uint64_t round_to_float(bool negative, uint64_t significand, int exponent, DType dtype) {
  const uint64_t sign = negative ? sign_bit(dtype) : 0;
  if (significand == 0) return sign;
  const int fraction = fraction_bits(dtype);
  const int bias = exponent_bias(dtype);
  const int leading = std::max(exponent + 63 - std::countl_zero(significand), 1 - bias);
  if (leading > bias) return sign | infinity_bits(dtype);

  const int dropped = leading - fraction - exponent;
  if (dropped >= 64) return sign;
  uint64_t kept = dropped > 0 ? significand >> dropped : significand << -dropped;
  if (dropped > 0) {
    const uint64_t rest = significand & low_bits(dropped);
    const uint64_t half = uint64_t{1} << (dropped - 1);
    if (rest > half || (rest == half && kept % 2 == 1)) ++kept;
  }
  // The leading bit, and any carry out of it, lands in the exponent field.
  return sign | ((static_cast<uint64_t>(leading + bias - 1) << fraction) + kept);
}

uint64_t convert_float(uint64_t bits, DType from, DType to) {
  const bool negative = (bits & sign_bit(from)) != 0;
  const uint64_t magnitude = bits & (sign_bit(from) - 1);
  if (magnitude > infinity_bits(from)) return nan_bits(to);
  if (magnitude == infinity_bits(from)) return (negative ? sign_bit(to) : 0) | infinity_bits(to);
  const int fraction = fraction_bits(from);
  const int field = static_cast<int>(magnitude >> fraction);
  const uint64_t significand = (magnitude & low_bits(fraction)) | (field > 0 ? uint64_t{1} << fraction : 0);
  return round_to_float(negative, significand, std::max(field, 1) - exponent_bias(from) - fraction, to);
}

uint64_t encode_integer(std::string_view op, bool negative, uint64_t magnitude, DType dtype) {
  if (dtype == bool_) return magnitude != 0 ? 1 : 0;
  if (is_float(dtype)) return round_to_float(negative, magnitude, 0, dtype);
  require<OverflowError>(magnitude <= (negative ? lowest_bits(dtype) : highest_bits(dtype)),
                         "{}: the integer {}{} does not fit {}; use a wider dtype", op, negative ? "-" : "", magnitude,
                         dtype);
  return (negative ? -magnitude : magnitude) & low_bits(bit_width(dtype));
}

uint64_t encode_real(std::string_view op, double value, DType dtype) {
  if (dtype == bool_) return std::bit_cast<uint64_t>(value) << 1 != 0 ? 1 : 0;
  if (is_float(dtype)) return encode_float(value, dtype);
  require<OverflowError>(std::abs(value) < 0x1p64, "{}: {} does not fit {}; use a float dtype", op, value, dtype);
  return encode_integer(op, value < 0, static_cast<uint64_t>(std::abs(value)), dtype);
}

}  // namespace

std::optional<DType> promote(DType a, DType b) {
  if (a == b || b == bool_) return a;
  if (a == bool_) return b;
  if (is_complex(a) || is_complex(b)) return complex_dtype(*promote(part_dtype(a), part_dtype(b)));
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (is_float(a)) return covers(a, b) ? a : covers(b, a) ? b : widened(a);
  if (is_signed(a) == is_signed(b)) return itemsize(a) > itemsize(b) ? a : b;
  if (is_signed(b)) std::swap(a, b);
  if (b == uint64) return std::nullopt;
  return signed_of_size(std::max(itemsize(a), 2 * itemsize(b)));
}

DType result_type(DType a, DType b) {
  if (const auto common = promote(a, b)) return *common;
  fail<TypeError>("result_type: no dtype holds both {} and {}; cast one with astype", a, b);
}

DType default_dtype() { return chosen_float.load(std::memory_order_relaxed); }

void set_default_dtype(DType dtype) {
  require<TypeError>(dtype == float32 || dtype == float64, "set_default_dtype: takes float32 or float64, not {}",
                     dtype);
  chosen_float = dtype;
}

DType default_dtype(const Scalar& scalar, DType default_float) {
  // Only the kind counts, and that is the same in each replay of a trace.
  const Scalar::Value value = scalar.varying_as(-1).value();
  if (std::holds_alternative<bool>(value)) return bool_;
  const DType part = scalar.keeps_64_bits() ? float64 : default_float;
  if (std::holds_alternative<std::complex<double>>(value)) return complex_dtype(part);
  return std::holds_alternative<double>(value) ? part : int64;
}

DType promote(DType dtype, std::span<const Scalar> scalars, DType default_float) {
  DType alone = bool_;
  for (const Scalar& scalar : scalars) {
    if (const DType own = default_dtype(scalar, default_float); own != alone) alone = *promote(alone, own);
  }
  if (is_inexact(dtype)) return is_complex(alone) ? complex_dtype(part_dtype(dtype)) : dtype;
  return dtype == bool_ || is_inexact(alone) ? alone : dtype;
}

void check_default_holds(std::string_view op, const Scalar& scalar, DType dtype) {
  const DType part = part_dtype(dtype);
  if (!is_float(part)) return;
  const auto check = [&](double value) {
    const bool overflows = (encode_float(value, part) & ~sign_bit(part)) == infinity_bits(part);
    require<OverflowError>(!overflows || std::isinf(value),
                           "{}: {} does not fit the default dtype, {}; use {}, or call set_default_dtype(float64)", op,
                           value, dtype, is_complex(dtype) ? complex128 : float64);
  };
  if (const auto* real = std::get_if<double>(&scalar.value())) check(*real);
  if (const auto* number = std::get_if<std::complex<double>>(&scalar.value())) {
    check(number->real());
    check(number->imag());
  }
  if (const auto* big = std::get_if<Scalar::BigInteger>(&scalar.value())) {
    require<OverflowError>(std::isfinite(big->nearest), "{}: an integer is too large for any float; use inf", op);
    check(big->nearest);
  }
}

uint64_t encode_float(double value, DType dtype) {
  return convert_float(std::bit_cast<uint64_t>(value), float64, dtype);
}

double decode_float(uint64_t bits, DType dtype) { return std::bit_cast<double>(convert_float(bits, dtype, float64)); }

uint64_t encode(std::string_view op, const Scalar& scalar, DType dtype) {
  const Scalar::Value& value = scalar.value();
  if (const auto* flag = std::get_if<bool>(&value)) return encode_integer(op, false, *flag ? 1 : 0, dtype);
  if (const auto* natural = std::get_if<uint64_t>(&value)) return encode_integer(op, false, *natural, dtype);
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    const auto word = static_cast<uint64_t>(*integer);
    return encode_integer(op, *integer < 0, *integer < 0 ? -word : word, dtype);
  }
  if (const auto* big = std::get_if<Scalar::BigInteger>(&value)) {
    require<OverflowError>(!is_integer(dtype), "{}: the integer {} does not fit {}; use a float dtype", op,
                           big->nearest, dtype);
    return encode_real(op, big->nearest, dtype);
  }
  if (const auto* number = std::get_if<std::complex<double>>(&value)) {
    require<TypeError>(dtype == bool_, "{}: a complex number does not fit {}; use a complex dtype, or its real part",
                       op, dtype);
    return encode_real(op, number->real(), dtype) | encode_real(op, number->imag(), dtype);
  }
  return encode_real(op, std::get<double>(value), dtype);
}

PartBits encode_parts(std::string_view op, const Scalar& scalar, DType dtype) {
  const auto* number = std::get_if<std::complex<double>>(&scalar.value());
  const DType part = part_dtype(dtype);
  if (number == nullptr || !is_complex(dtype)) return {encode(op, scalar, part), 0};
  return {encode_float(number->real(), part), encode_float(number->imag(), part)};
}

void write_element(std::string_view op, const Scalar& scalar, DType dtype, std::byte* to) {
  const auto [real, imag] = encode_parts(op, scalar, dtype);
  const int size = itemsize(part_dtype(dtype));
  std::memcpy(to, &real, size);
  if (is_complex(dtype)) std::memcpy(to + size, &imag, size);
}

Scalar read_element(const std::byte* from, DType dtype) {
  const DType part = part_dtype(dtype);
  const auto read_part = [&](int number) {
    uint64_t word = 0;
    std::memcpy(&word, from + number * itemsize(part), itemsize(part));
    return word;
  };
  const uint64_t bits = read_part(0);
  if (is_complex(dtype)) return std::complex(decode_float(bits, part), decode_float(read_part(1), part));
  if (dtype == bool_) return bits != 0;
  if (is_float(dtype)) return decode_float(bits, dtype);
  if (is_signed(dtype)) return static_cast<int64_t>(extend(bits, dtype));
  return bits;
}

bool can_cast(DType from, DType to) {
  return promote(from, to) == to && is_integer(from) == is_integer(to) && is_inexact(from) == is_inexact(to);
}

bool isdtype(DType dtype, std::string_view kind) {
  if (kind == "bool") return dtype == bool_;
  if (kind == "signed integer") return is_signed(dtype);
  if (kind == "unsigned integer") return is_unsigned(dtype);
  if (kind == "integral") return is_integer(dtype);
  if (kind == "real floating") return is_float(dtype);
  if (kind == "complex floating") return is_complex(dtype);
  require(kind == "numeric",
          "isdtype: '{}' is no kind; use 'bool', 'signed integer', 'unsigned integer', 'integral', 'real floating', "
          "'complex floating' or 'numeric'",
          kind);
  return dtype != bool_;
}

FloatInfo finfo(DType dtype) {
  require<TypeError>(is_inexact(dtype), "finfo: {} is no float; iinfo describes integers", dtype);
  const DType part = part_dtype(dtype);
  const double greatest = decode_float(infinity_bits(part) - 1, part);
  return {.bits = bit_width(part),
          .eps = std::ldexp(1.0, -fraction_bits(part)),
          .max = greatest,
          .min = -greatest,
          .smallest_normal = std::ldexp(1.0, 1 - exponent_bias(part)),
          .dtype = part};
}

IntegerInfo iinfo(DType dtype) {
  require<TypeError>(is_integer(dtype), "iinfo: {} is no integer; finfo describes floats", dtype);
  return {bit_width(dtype), highest_bits(dtype), static_cast<int64_t>(extend(lowest_bits(dtype), dtype)), dtype};
}

}  // namespace isobit
