#pragma once

#include <cmath>

#include "ir/builder.h"

namespace isobit::math {

using ir::Value;

/// An element of any dtype. The IR knows only real values, so a complex number is two of them.
struct Number {
  Value real;
  /// A real number has none.
  Value imag{};

  bool is_complex() const { return imag.exists(); }
};

/// Applies `f` to the real parts, and to the imaginary parts if there are any.
template <class F, class... Rest>
Number per_part(F f, const Number& first, const Rest&... rest) {
  return {f(first.real, rest.real...), first.is_complex() ? f(first.imag, rest.imag...) : Value()};
}

inline Number select_number(Value condition, const Number& a, const Number& b) {
  return per_part([&](Value x, Value y) { return select(condition, x, y); }, a, b);
}

inline Number splat(const Number& x, int lanes) {
  return per_part([&](Value part) { return splat(part, lanes); }, x);
}

inline Number conjugate(const Number& x) { return {x.real, x.is_complex() ? -x.imag : Value()}; }

class NumberVariable {
 public:
  explicit NumberVariable(const Number& initial) : real_(initial.real) {
    if (initial.is_complex()) imag_.emplace(initial.imag);
  }

  Number get() const { return {real_.get(), imag_ ? imag_->get() : Value()}; }
  void set(const Number& x) const {
    real_.set(x.real);
    if (imag_) imag_->set(x.imag);
  }

 private:
  ir::Variable real_;
  std::optional<ir::Variable> imag_;
};

/// The least power of two that is past an integer dtype's range.
inline double past_range(DType dtype) { return std::ldexp(1.0, bit_width(dtype) - (is_signed(dtype) ? 1 : 0)); }

/// Does `astype` between any two real dtypes.
Value cast(Value x, DType to);
/// The only real dtype that a complex number can take is bool.
Number cast(const Number& x, DType to);

}  // namespace isobit::math
