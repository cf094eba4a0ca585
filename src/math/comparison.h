#pragma once

#include "math/ops.h"

// Compares integers with floats exactly. No dtype holds both, so neither side may simply be cast.
namespace isobit::math {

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
