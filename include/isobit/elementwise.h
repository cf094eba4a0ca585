#pragma once

#include <initializer_list>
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
Array astype(const Array& x, DType dtype);

inline Array abs(const Array& x) { return detail::apply("abs", {x}); }
inline Array exp(const Array& x) { return detail::apply("exp", {x}); }
inline Array log(const Array& x) { return detail::apply("log", {x}); }
inline Array logical_not(const Array& x) { return detail::apply("logical_not", {x}); }
inline Array negative(const Array& x) { return detail::apply("negative", {x}); }
inline Array positive(const Array& x) { return detail::apply("positive", {x}); }
inline Array rsqrt(const Array& x) { return detail::apply("rsqrt", {x}); }
inline Array sigmoid(const Array& x) { return detail::apply("sigmoid", {x}); }
inline Array sign(const Array& x) { return detail::apply("sign", {x}); }
inline Array sqrt(const Array& x) { return detail::apply("sqrt", {x}); }
inline Array square(const Array& x) { return detail::apply("square", {x}); }
inline Array tanh(const Array& x) { return detail::apply("tanh", {x}); }

inline Array add(const Operand& a, const Operand& b) { return detail::apply("add", {a, b}); }
inline Array subtract(const Operand& a, const Operand& b) { return detail::apply("subtract", {a, b}); }
inline Array multiply(const Operand& a, const Operand& b) { return detail::apply("multiply", {a, b}); }
inline Array divide(const Operand& a, const Operand& b) { return detail::apply("divide", {a, b}); }
inline Array floor_divide(const Operand& a, const Operand& b) { return detail::apply("floor_divide", {a, b}); }
inline Array remainder(const Operand& a, const Operand& b) { return detail::apply("remainder", {a, b}); }
inline Array maximum(const Operand& a, const Operand& b) { return detail::apply("maximum", {a, b}); }
inline Array minimum(const Operand& a, const Operand& b) { return detail::apply("minimum", {a, b}); }
inline Array equal(const Operand& a, const Operand& b) { return detail::apply("equal", {a, b}); }
inline Array not_equal(const Operand& a, const Operand& b) { return detail::apply("not_equal", {a, b}); }
inline Array less(const Operand& a, const Operand& b) { return detail::apply("less", {a, b}); }
inline Array less_equal(const Operand& a, const Operand& b) { return detail::apply("less_equal", {a, b}); }
inline Array greater(const Operand& a, const Operand& b) { return detail::apply("greater", {a, b}); }
inline Array greater_equal(const Operand& a, const Operand& b) { return detail::apply("greater_equal", {a, b}); }
inline Array logical_and(const Operand& a, const Operand& b) { return detail::apply("logical_and", {a, b}); }
inline Array logical_or(const Operand& a, const Operand& b) { return detail::apply("logical_or", {a, b}); }
inline Array logical_xor(const Operand& a, const Operand& b) { return detail::apply("logical_xor", {a, b}); }

/// a·b + c, rounded once.
inline Array fma(const Operand& a, const Operand& b, const Operand& c) { return detail::apply("fma", {a, b, c}); }
inline Array where(const Array& condition, const Operand& a, const Operand& b) {
  return detail::apply("where", {condition, a, b});
}

inline Array operator+(const Array& x) { return positive(x); }
inline Array operator-(const Array& x) { return negative(x); }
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

}  // namespace isobit
