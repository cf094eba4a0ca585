#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "isobit/array.h"
#include "isobit/traced.h"

// Operands broadcast and promote as in the array API standard. docs/numerics.md defines every result.
namespace isobit {

// What the inline functions and the operators below call.
namespace detail {
Array apply(std::string_view op, std::initializer_list<Operand> operands);
/// Does `x op= y`. The result must have the shape and dtype of `x`.
Array& apply_in_place(std::string_view op, Array& x, const Operand& y);
}  // namespace detail

/// Rounds once to a float dtype, truncates and saturates from float to integer, and wraps between integers.
/// A complex array can only become complex or bool.
Array astype(const Array& x, DType dtype);

// Each function also takes the values of a kernel; see isobit/lang.h.
#define ISOBIT_IN_KERNELS(function, op)        \
  template <class... Operands>                 \
    requires detail::AnyTraced<Operands...>    \
  auto function(const Operands&... operands) { \
    return apply_traced(#op, operands...);     \
  }
#define ISOBIT_UNARY(op)                                              \
  inline Array op(const Array& x) { return detail::apply(#op, {x}); } \
  ISOBIT_IN_KERNELS(op, op)
#define ISOBIT_BINARY(op)                                                                    \
  inline Array op(const Operand& a, const Operand& b) { return detail::apply(#op, {a, b}); } \
  ISOBIT_IN_KERNELS(op, op)

ISOBIT_UNARY(abs)
ISOBIT_UNARY(acos)
ISOBIT_UNARY(acosh)
ISOBIT_UNARY(asin)
ISOBIT_UNARY(asinh)
ISOBIT_UNARY(atan)
ISOBIT_UNARY(atanh)
ISOBIT_UNARY(bitwise_invert)
ISOBIT_UNARY(ceil)
ISOBIT_UNARY(conj)
ISOBIT_UNARY(cos)
ISOBIT_UNARY(cosh)
ISOBIT_UNARY(digamma)
ISOBIT_UNARY(erf)
ISOBIT_UNARY(erfc)
ISOBIT_UNARY(erfinv)
ISOBIT_UNARY(exp)
ISOBIT_UNARY(exp2)
ISOBIT_UNARY(expm1)
ISOBIT_UNARY(floor)
ISOBIT_UNARY(i0)
ISOBIT_UNARY(imag)
ISOBIT_UNARY(isfinite)
ISOBIT_UNARY(isinf)
ISOBIT_UNARY(isnan)
ISOBIT_UNARY(lgamma)
ISOBIT_UNARY(log)
ISOBIT_UNARY(log10)
ISOBIT_UNARY(log1p)
ISOBIT_UNARY(log2)
ISOBIT_UNARY(logical_not)
ISOBIT_UNARY(negative)
ISOBIT_UNARY(positive)
ISOBIT_UNARY(real)
ISOBIT_UNARY(reciprocal)
ISOBIT_UNARY(round)
ISOBIT_UNARY(rsqrt)
ISOBIT_UNARY(sigmoid)
ISOBIT_UNARY(sign)
ISOBIT_UNARY(signbit)
ISOBIT_UNARY(sin)
ISOBIT_UNARY(sinh)
ISOBIT_UNARY(sqrt)
ISOBIT_UNARY(square)
ISOBIT_UNARY(tan)
ISOBIT_UNARY(tanh)
ISOBIT_UNARY(trunc)

ISOBIT_BINARY(add)
ISOBIT_BINARY(atan2)
ISOBIT_BINARY(bitwise_and)
ISOBIT_BINARY(bitwise_left_shift)
ISOBIT_BINARY(bitwise_or)
ISOBIT_BINARY(bitwise_right_shift)
ISOBIT_BINARY(bitwise_xor)
ISOBIT_BINARY(copysign)
ISOBIT_BINARY(divide)
ISOBIT_BINARY(equal)
ISOBIT_BINARY(floor_divide)
ISOBIT_BINARY(greater)
ISOBIT_BINARY(greater_equal)
ISOBIT_BINARY(hypot)
ISOBIT_BINARY(less)
ISOBIT_BINARY(less_equal)
ISOBIT_BINARY(logaddexp)
ISOBIT_BINARY(logical_and)
ISOBIT_BINARY(logical_or)
ISOBIT_BINARY(logical_xor)
ISOBIT_BINARY(maximum)
ISOBIT_BINARY(minimum)
ISOBIT_BINARY(multiply)
ISOBIT_BINARY(nextafter)
ISOBIT_BINARY(not_equal)
ISOBIT_BINARY(pow)
ISOBIT_BINARY(remainder)
ISOBIT_BINARY(subtract)

/// maximum(minimum(x, max), min), in the dtype of `x` unless a bound is of a higher kind. Either may be left out.
Array clip(const Array& x, const std::optional<Operand>& min = {}, const std::optional<Operand>& max = {});

/// a·b + c, rounded once.
inline Array fma(const Operand& a, const Operand& b, const Operand& c) { return detail::apply("fma", {a, b, c}); }
inline Array where(const Array& condition, const Operand& a, const Operand& b) {
  return detail::apply("where", {condition, a, b});
}
ISOBIT_IN_KERNELS(fma, fma)
ISOBIT_IN_KERNELS(where, where)

namespace detail {
/// Keeps the operators away from expressions with no array and no kernel's value in them.
template <class A, class B>
concept Operands = AnyTraced<A, B> || ((std::same_as<A, Array> || std::same_as<B, Array>) &&
                                       std::convertible_to<A, Operand> && std::convertible_to<B, Operand>);
template <class T>
concept ArrayOrTraced = std::same_as<T, Array> || AnyTraced<T>;
}  // namespace detail

// clang-format off
auto operator+(const detail::ArrayOrTraced auto& x) { return positive(x); }
auto operator-(const detail::ArrayOrTraced auto& x) { return negative(x); }
auto operator~(const detail::ArrayOrTraced auto& x) { return bitwise_invert(x); }
auto operator!(const detail::ArrayOrTraced auto& x) { return logical_not(x); }
template <class A, detail::Operands<A> B> auto operator+(const A& a, const B& b) { return add(a, b); }
template <class A, detail::Operands<A> B> auto operator-(const A& a, const B& b) { return subtract(a, b); }
template <class A, detail::Operands<A> B> auto operator*(const A& a, const B& b) { return multiply(a, b); }
template <class A, detail::Operands<A> B> auto operator/(const A& a, const B& b) { return divide(a, b); }
template <class A, detail::Operands<A> B> auto operator%(const A& a, const B& b) { return remainder(a, b); }
template <class A, detail::Operands<A> B> auto operator&(const A& a, const B& b) { return bitwise_and(a, b); }
template <class A, detail::Operands<A> B> auto operator|(const A& a, const B& b) { return bitwise_or(a, b); }
template <class A, detail::Operands<A> B> auto operator^(const A& a, const B& b) { return bitwise_xor(a, b); }
template <class A, detail::Operands<A> B> auto operator<<(const A& a, const B& b) { return bitwise_left_shift(a, b); }
template <class A, detail::Operands<A> B> auto operator>>(const A& a, const B& b) { return bitwise_right_shift(a, b); }
template <class A, detail::Operands<A> B> auto operator==(const A& a, const B& b) { return equal(a, b); }
template <class A, detail::Operands<A> B> auto operator!=(const A& a, const B& b) { return not_equal(a, b); }
template <class A, detail::Operands<A> B> auto operator<(const A& a, const B& b) { return less(a, b); }
template <class A, detail::Operands<A> B> auto operator<=(const A& a, const B& b) { return less_equal(a, b); }
template <class A, detail::Operands<A> B> auto operator>(const A& a, const B& b) { return greater(a, b); }
template <class A, detail::Operands<A> B> auto operator>=(const A& a, const B& b) { return greater_equal(a, b); }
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

#undef ISOBIT_UNARY
#undef ISOBIT_BINARY
#undef ISOBIT_IN_KERNELS

}  // namespace isobit
