#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "math/number.h"

namespace isobit::math {

/// How an op's dtypes follow from the common dtype of its operands.
struct Rule {
  enum class Operands : std::uint8_t {
    common,
    inexact,  // bool and integers become the default float
    boolean,
  };
  enum class Result : std::uint8_t {
    same,
    real,  // the dtype of a complex operand's parts
    boolean,
  };

  Operands operands = Operands::common;
  Result result = Result::same;
  /// If set, the op computes 16-bit floats in float32 and bool in uint8. Otherwise it works on their bits.
  bool computes = false;
  /// The first operand is cast to bool, and has no say in the common dtype.
  bool has_condition = false;
};

/// Which real dtypes an op takes.
enum class Domain : std::uint8_t { all, no_bool, no_float, integers };

template <class T>
using Builders = std::variant<std::monostate, T (*)(T), T (*)(T, T), T (*)(T, T, T)>;

/// One row of the op table. Recording, lowering, naming and the bindings all read it.
struct ElementwiseOp {
  const char* name;
  Rule rule;
  Domain domain;
  Builders<Value> build;
  /// It is empty if the op takes no complex numbers.
  Builders<Number> build_complex;
  /// The rough number of instructions for a real number. It bounds the size of fused kernels.
  int cost;
  /// The docstring. It is null for an op that is reached only through a function of its own.
  const char* summary = nullptr;

  int arity() const { return static_cast<int>(std::max(build.index(), build_complex.index())); }
  bool takes(DType dtype) const;
  int cost_in(DType dtype) const;
};

std::span<const ElementwiseOp> elementwise_ops();
const ElementwiseOp& find_op(std::string_view name);

// The caller chooses the result dtype of these, so they are not in the table.
extern const ElementwiseOp astype_op;
extern const ElementwiseOp view_op;
extern const ElementwiseOp copy_op;
/// Makes a complex number from two real parts.
extern const ElementwiseOp complex_op;

/// Builds `op`, rounded to `result`.
Number apply(const ElementwiseOp& op, std::span<const Number> operands, DType result);

/// Raises a complex number to an integer power by repeated squaring.
extern const ElementwiseOp whole_power_op;

/// Returns the exponent as an integer if, once rounded to `dtype`, it is a whole number that fits 64 bits.
std::optional<Scalar> whole_exponent(const Scalar& exponent, DType dtype);

/// The dtype that operands of these dtypes and these numbers promote to. Errors here and below name `op`.
DType common_dtype(std::string_view op, std::span<const DType> dtypes, std::span<const Scalar> scalars,
                   DType default_float = default_dtype());

struct Dtypes {
  /// The dtype that a scalar has to fit.
  DType common;
  /// The dtype that the operands are cast to.
  DType operand;
  DType scalar;
  DType result;
  /// Whether `operand` is a float or complex only by default, since no array is one.
  bool is_by_default = false;
};
Dtypes choose_dtypes(const ElementwiseOp& op, std::span<const DType> dtypes, std::span<const Scalar> scalars,
                     DType default_float = default_dtype());

/// Refuses to drop an imaginary part.
void check_cast(std::string_view op, DType from, DType to);

/// The dtype that holds a scalar as exactly as any does.
DType weak_dtype(const Scalar& scalar);

constexpr DType sum_dtype(DType dtype) { return is_inexact(dtype) ? dtype : is_unsigned(dtype) ? uint64 : int64; }
/// Whether `clip` casts its result back to the array's dtype `own`, after the bounds have promoted it to `clipped`.
constexpr bool clip_keeps(DType own, DType clipped) {
  return is_float(own) || (is_integer(own) && is_integer(clipped));
}

// Compares integers with floats exactly. No dtype holds both, so neither side may simply be cast.

inline bool is_comparison(const ElementwiseOp& op) {
  return op.rule.result == Rule::Result::boolean && op.arity() == 2;
}

/// Whether the comparison takes these dtypes, and just one of them is a float or complex.
inline bool mixes_kinds(const ElementwiseOp& op, DType a, DType b) {
  return is_inexact(a) != is_inexact(b) && op.takes(a) && op.takes(b);
}

/// Whether the float `real` can represent every value of `integer`, which may be bool.
constexpr bool holds_exactly(DType real, DType integer) { return bit_width(integer) <= fraction_bits(real); }

/// The comparison that gives the same result when its operands change places.
const ElementwiseOp& mirrored(const ElementwiseOp& op);

/// Takes an integer and a real float, and gives a float with the sign of their exact difference, or NaN.
extern const ElementwiseOp difference_op;

/// A value of a dtype that is next to some number: no other value of the dtype lies between the two.
struct Neighbour {
  Scalar value;
  /// It is 1 if the value is above the number, -1 if it is below, 0 if they are equal, and empty for NaN.
  std::optional<int> side;
};
/// Either the real `dtype` is an integer and the number is a float or complex, or it is a float and the number is an
/// integer. A complex number that is not real counts as NaN.
Neighbour neighbour(const Scalar& number, DType dtype);

struct Comparison {
  const ElementwiseOp& op;
  Scalar bound;
};
/// Rewrites `op(x, number)` as an equivalent comparison with a bound that fits `dtype`. The kinds differ as above.
Comparison in_own_dtype(const ElementwiseOp& op, DType dtype, const Scalar& number);

}  // namespace isobit::math
