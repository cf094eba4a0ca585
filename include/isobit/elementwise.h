#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "isobit/array.h"

// Operands broadcast and promote as in the array API standard. docs/numerics.md defines every result.
namespace isobit {

// The op table, for language bindings.
namespace detail {

struct ElementwiseInfo {
  const char* name;
  int arity;
  const char* summary;
};
std::vector<ElementwiseInfo> elementwise_ops();

Array apply(std::string_view op, std::initializer_list<Operand> operands);

/// What arrays of these dtypes and these numbers promote to. An error names `op`.
DType common_dtype(std::string_view op, std::span<const DType> dtypes, std::span<const Scalar> scalars);

/// `x op= y`: the result must have the shape and dtype of `x`.
Array& apply_in_place(std::string_view op, Array& x, const Operand& y);

}  // namespace detail

/// Rounds once to a float dtype, truncates and saturates from float to integer, and wraps between integers.
/// A complex array can only become complex or bool.
Array astype(const Array& x, DType dtype);

inline Array abs(const Array& x) { return detail::apply("abs", {x}); }
inline Array acos(const Array& x) { return detail::apply("acos", {x}); }
inline Array acosh(const Array& x) { return detail::apply("acosh", {x}); }
inline Array asin(const Array& x) { return detail::apply("asin", {x}); }
inline Array asinh(const Array& x) { return detail::apply("asinh", {x}); }
inline Array atan(const Array& x) { return detail::apply("atan", {x}); }
inline Array atanh(const Array& x) { return detail::apply("atanh", {x}); }
inline Array bitwise_invert(const Array& x) { return detail::apply("bitwise_invert", {x}); }
inline Array ceil(const Array& x) { return detail::apply("ceil", {x}); }
inline Array conj(const Array& x) { return detail::apply("conj", {x}); }
inline Array cos(const Array& x) { return detail::apply("cos", {x}); }
inline Array cosh(const Array& x) { return detail::apply("cosh", {x}); }
inline Array erf(const Array& x) { return detail::apply("erf", {x}); }
inline Array exp(const Array& x) { return detail::apply("exp", {x}); }
inline Array exp2(const Array& x) { return detail::apply("exp2", {x}); }
inline Array expm1(const Array& x) { return detail::apply("expm1", {x}); }
inline Array floor(const Array& x) { return detail::apply("floor", {x}); }
inline Array imag(const Array& x) { return detail::apply("imag", {x}); }
inline Array isfinite(const Array& x) { return detail::apply("isfinite", {x}); }
inline Array isinf(const Array& x) { return detail::apply("isinf", {x}); }
inline Array isnan(const Array& x) { return detail::apply("isnan", {x}); }
inline Array log(const Array& x) { return detail::apply("log", {x}); }
inline Array log10(const Array& x) { return detail::apply("log10", {x}); }
inline Array log1p(const Array& x) { return detail::apply("log1p", {x}); }
inline Array log2(const Array& x) { return detail::apply("log2", {x}); }
inline Array logical_not(const Array& x) { return detail::apply("logical_not", {x}); }
inline Array negative(const Array& x) { return detail::apply("negative", {x}); }
inline Array positive(const Array& x) { return detail::apply("positive", {x}); }
inline Array real(const Array& x) { return detail::apply("real", {x}); }
inline Array reciprocal(const Array& x) { return detail::apply("reciprocal", {x}); }
inline Array round(const Array& x) { return detail::apply("round", {x}); }
inline Array rsqrt(const Array& x) { return detail::apply("rsqrt", {x}); }
inline Array sigmoid(const Array& x) { return detail::apply("sigmoid", {x}); }
inline Array sign(const Array& x) { return detail::apply("sign", {x}); }
inline Array signbit(const Array& x) { return detail::apply("signbit", {x}); }
inline Array sin(const Array& x) { return detail::apply("sin", {x}); }
inline Array sinh(const Array& x) { return detail::apply("sinh", {x}); }
inline Array sqrt(const Array& x) { return detail::apply("sqrt", {x}); }
inline Array square(const Array& x) { return detail::apply("square", {x}); }
inline Array tan(const Array& x) { return detail::apply("tan", {x}); }
inline Array tanh(const Array& x) { return detail::apply("tanh", {x}); }
inline Array trunc(const Array& x) { return detail::apply("trunc", {x}); }

inline Array add(const Operand& a, const Operand& b) { return detail::apply("add", {a, b}); }
inline Array atan2(const Operand& a, const Operand& b) { return detail::apply("atan2", {a, b}); }
inline Array bitwise_and(const Operand& a, const Operand& b) { return detail::apply("bitwise_and", {a, b}); }
inline Array bitwise_left_shift(const Operand& a, const Operand& b) {
  return detail::apply("bitwise_left_shift", {a, b});
}
inline Array bitwise_or(const Operand& a, const Operand& b) { return detail::apply("bitwise_or", {a, b}); }
inline Array bitwise_right_shift(const Operand& a, const Operand& b) {
  return detail::apply("bitwise_right_shift", {a, b});
}
inline Array bitwise_xor(const Operand& a, const Operand& b) { return detail::apply("bitwise_xor", {a, b}); }
inline Array copysign(const Operand& a, const Operand& b) { return detail::apply("copysign", {a, b}); }
inline Array divide(const Operand& a, const Operand& b) { return detail::apply("divide", {a, b}); }
inline Array equal(const Operand& a, const Operand& b) { return detail::apply("equal", {a, b}); }
inline Array floor_divide(const Operand& a, const Operand& b) { return detail::apply("floor_divide", {a, b}); }
inline Array greater(const Operand& a, const Operand& b) { return detail::apply("greater", {a, b}); }
inline Array greater_equal(const Operand& a, const Operand& b) { return detail::apply("greater_equal", {a, b}); }
inline Array hypot(const Operand& a, const Operand& b) { return detail::apply("hypot", {a, b}); }
inline Array less(const Operand& a, const Operand& b) { return detail::apply("less", {a, b}); }
inline Array less_equal(const Operand& a, const Operand& b) { return detail::apply("less_equal", {a, b}); }
inline Array logaddexp(const Operand& a, const Operand& b) { return detail::apply("logaddexp", {a, b}); }
inline Array logical_and(const Operand& a, const Operand& b) { return detail::apply("logical_and", {a, b}); }
inline Array logical_or(const Operand& a, const Operand& b) { return detail::apply("logical_or", {a, b}); }
inline Array logical_xor(const Operand& a, const Operand& b) { return detail::apply("logical_xor", {a, b}); }
inline Array maximum(const Operand& a, const Operand& b) { return detail::apply("maximum", {a, b}); }
inline Array minimum(const Operand& a, const Operand& b) { return detail::apply("minimum", {a, b}); }
inline Array multiply(const Operand& a, const Operand& b) { return detail::apply("multiply", {a, b}); }
inline Array nextafter(const Operand& a, const Operand& b) { return detail::apply("nextafter", {a, b}); }
inline Array not_equal(const Operand& a, const Operand& b) { return detail::apply("not_equal", {a, b}); }
inline Array pow(const Operand& a, const Operand& b) { return detail::apply("pow", {a, b}); }
inline Array remainder(const Operand& a, const Operand& b) { return detail::apply("remainder", {a, b}); }
inline Array subtract(const Operand& a, const Operand& b) { return detail::apply("subtract", {a, b}); }

/// maximum(minimum(x, max), min), in the dtype of `x` unless a bound is of a higher kind. Either may be left out.
Array clip(const Array& x, const std::optional<Operand>& min = {}, const std::optional<Operand>& max = {});

/// a·b + c, rounded once.
inline Array fma(const Operand& a, const Operand& b, const Operand& c) { return detail::apply("fma", {a, b, c}); }
inline Array where(const Array& condition, const Operand& a, const Operand& b) {
  return detail::apply("where", {condition, a, b});
}

inline Array operator+(const Array& x) { return positive(x); }
inline Array operator-(const Array& x) { return negative(x); }
inline Array operator~(const Array& x) { return bitwise_invert(x); }
inline Array operator!(const Array& x) { return logical_not(x); }

namespace detail {
/// Keeps the operators away from expressions with no array in them.
template <class A, class B>
concept Operands = (std::same_as<A, Array> || std::same_as<B, Array>) && std::convertible_to<A, Operand> &&
                   std::convertible_to<B, Operand>;
}  // namespace detail

// clang-format off
template <class A, detail::Operands<A> B> Array operator+(const A& a, const B& b) { return add(a, b); }
template <class A, detail::Operands<A> B> Array operator-(const A& a, const B& b) { return subtract(a, b); }
template <class A, detail::Operands<A> B> Array operator*(const A& a, const B& b) { return multiply(a, b); }
template <class A, detail::Operands<A> B> Array operator/(const A& a, const B& b) { return divide(a, b); }
template <class A, detail::Operands<A> B> Array operator%(const A& a, const B& b) { return remainder(a, b); }
template <class A, detail::Operands<A> B> Array operator&(const A& a, const B& b) { return bitwise_and(a, b); }
template <class A, detail::Operands<A> B> Array operator|(const A& a, const B& b) { return bitwise_or(a, b); }
template <class A, detail::Operands<A> B> Array operator^(const A& a, const B& b) { return bitwise_xor(a, b); }
template <class A, detail::Operands<A> B> Array operator<<(const A& a, const B& b) { return bitwise_left_shift(a, b); }
template <class A, detail::Operands<A> B> Array operator>>(const A& a, const B& b) { return bitwise_right_shift(a, b); }
template <class A, detail::Operands<A> B> Array operator==(const A& a, const B& b) { return equal(a, b); }
template <class A, detail::Operands<A> B> Array operator!=(const A& a, const B& b) { return not_equal(a, b); }
template <class A, detail::Operands<A> B> Array operator<(const A& a, const B& b) { return less(a, b); }
template <class A, detail::Operands<A> B> Array operator<=(const A& a, const B& b) { return less_equal(a, b); }
template <class A, detail::Operands<A> B> Array operator>(const A& a, const B& b) { return greater(a, b); }
template <class A, detail::Operands<A> B> Array operator>=(const A& a, const B& b) { return greater_equal(a, b); }
// clang-format on

inline Array& operator+=(Array& x, const Operand& y) { return detail::apply_in_place("add", x, y); }
inline Array& operator-=(Array& x, const Operand& y) { return detail::apply_in_place("subtract", x, y); }
inline Array& operator*=(Array& x, const Operand& y) { return detail::apply_in_place("multiply", x, y); }
inline Array& operator/=(Array& x, const Operand& y) { return detail::apply_in_place("divide", x, y); }
inline Array& operator%=(Array& x, const Operand& y) { return detail::apply_in_place("remainder", x, y); }
inline Array& operator&=(Array& x, const Operand& y) { return detail::apply_in_place("bitwise_and", x, y); }
inline Array& operator|=(Array& x, const Operand& y) { return detail::apply_in_place("bitwise_or", x, y); }
inline Array& operator^=(Array& x, const Operand& y) { return detail::apply_in_place("bitwise_xor", x, y); }
inline Array& operator<<=(Array& x, const Operand& y) { return detail::apply_in_place("bitwise_left_shift", x, y); }
inline Array& operator>>=(Array& x, const Operand& y) { return detail::apply_in_place("bitwise_right_shift", x, y); }

}  // namespace isobit
