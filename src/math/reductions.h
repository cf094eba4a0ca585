#pragma once

#include <vector>

#include "math/ops.h"

// A reduction or a scan has three steps. A leaf map turns each element into fields, `combine` joins the fields of two
// subtrees, and `project` gives the result. The leaf map is made of ordinary elementwise ops, so it fuses as they do.
namespace isobit::math {

/// The partial result of a subtree. A complex operand takes two fields.
using Fields = std::vector<Value>;

Fields choose(Value condition, const Fields& a, const Fields& b);

struct Reduction {
  const char* name;
  /// It is associative except for rounding.
  Fields (*combine)(const Fields& left, const Fields& right);
  /// The fields of an empty subtree. Combining with them changes no result, on either side.
  uint64_t (*identity)(DType dtype, int field);
  Number (*project)(const Fields& totals);
  /// Whether it rounds floats, so that the order of the elements affects the result.
  bool rounds = false;
  bool commutes = true;
  /// The elementwise op that combines two, if a user's kernel can reduce by it.
  const char* op = nullptr;
};

/// It adds +0.0 last, so it never gives -0.0.
extern const Reduction sum_reduction;
/// It does not add that zero, so it can give -0.0.
extern const Reduction signed_sum_reduction;
extern const Reduction max_reduction;
extern const Reduction min_reduction;
/// The fields of these two are (value, position).
extern const Reduction argmax_reduction;
extern const Reduction argmin_reduction;
extern const Reduction product_reduction;
/// Its fields are (significand, exponent), so it cannot overflow on the way.
extern const Reduction scaled_product_reduction;
/// Its fields are (real, imag, 1). No complex number is an exact identity, so a 0 in the last marks an empty subtree.
extern const Reduction complex_product_reduction;
/// Its fields are a mean, a sum of squared deviations and a count, which start as (x, 0, 1). It gives the second.
extern const Reduction deviations_reduction;

/// The leaf map of a scaled product: x = significand · 2^exponent, with a significand in ±[1, 2) unless it is special.
extern const ElementwiseOp significand_op;
extern const ElementwiseOp exponent_op;

/// Returns the reduction that combines by this elementwise op, or null.
const Reduction* find_reduction(std::string_view op);

/// The dtype that a reduction with a result of `dtype` combines in.
constexpr DType accumulator_dtype(DType dtype) { return dtype == bool_ ? uint8 : widened(dtype); }

}  // namespace isobit::math
