#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <variant>

namespace isobit {

namespace detail {
/// Tells the running trace that it holds only for the present value of one of its numbers.
void note_number_read(int number);
}  // namespace detail

/// A number with no dtype of its own, like a Python scalar: it takes the dtype of the array it meets.
class Scalar {
 public:
  /// An integer past 64 bits, which only a float dtype can take.
  struct BigInteger {
    double nearest;
    /// 1 if the integer is above `nearest`, and -1 if it is below.
    int side = 0;
  };
  using Value = std::variant<bool, std::int64_t, std::uint64_t, BigInteger, double, std::complex<double>>;

  Scalar() = default;
  Scalar(std::same_as<bool> auto value) : value_(value) {}
  Scalar(std::signed_integral auto value) : value_(static_cast<std::int64_t>(value)) {}
  template <std::unsigned_integral T>
    requires(!std::same_as<T, bool>)
  Scalar(T value) : value_(static_cast<std::uint64_t>(value)) {}
  Scalar(std::floating_point auto value) : value_(static_cast<double>(value)) {}
  template <std::floating_point T>
  Scalar(std::complex<T> value) : value_(std::complex<double>(value)) {}
  Scalar(BigInteger value) : value_(value) {}

  const Value& value() const {
    if (varying_ >= 0) detail::note_number_read(varying_);
    return value_;
  }

  /// The same number as a NumPy float64 or complex128 scalar: alone, or beside integers or bool, it has 64 bits
  /// whatever the default dtype is.
  Scalar with_64_bits() const {
    Scalar wide = *this;
    wide.keeps_64_bits_ = true;
    return wide;
  }
  bool keeps_64_bits() const { return keeps_64_bits_; }

  /// For the library's own use. A trace counts the numbers that may differ in each replay from 0, and -1 is none.
  int varying() const { return varying_; }
  Scalar varying_as(int number) const {
    Scalar same = *this;
    same.varying_ = number;
    return same;
  }

 private:
  Value value_;
  bool keeps_64_bits_ = false;
  int varying_ = -1;
};

}  // namespace isobit
