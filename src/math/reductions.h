#pragma once

#include <vector>

#include "math/ops.h"

// Every reduction and scan is a leaf map, a combination of fields, and a projection. The leaf map is made of
// elementwise ops, one array for each field, so it fuses as any others do. The rest is here.
namespace isobit::math {

/// A subtree's state. A complex operand is two fields.
using Fields = std::vector<Value>;

Fields choose(Value condition, const Fields& a, const Fields& b);

struct Reduction {
  const char* name;
  /// Associative but for rounding.
  Fields (*combine)(const Fields& left, const Fields& right);
  /// The fields of no elements. Combining with them changes no result, on either side.
  uint64_t (*identity)(DType dtype, int field);
  Number (*project)(const Fields& totals);
  /// Whether floats round, so that the order of the elements shows.
  bool rounds = false;
  bool commutes = true;
  /// The elementwise op that combines two, if a user's kernel can reduce by it.
  const char* op = nullptr;
};

/// Adds +0.0 last.
extern const Reduction sum_reduction;
/// Does not, so it can give -0.0.
extern const Reduction signed_sum_reduction;
extern const Reduction max_reduction;
extern const Reduction min_reduction;
/// Of (value, position).
extern const Reduction argmax_reduction;
extern const Reduction argmin_reduction;
extern const Reduction product_reduction;
/// Of (significand, exponent), which cannot overflow on the way.
extern const Reduction scaled_product_reduction;
/// Of (complex number, 1). No complex number is an exact identity, so the last field says whether there is one.
extern const Reduction complex_product_reduction;
/// Of (x, 0, 1), which are a mean, a sum of squared deviations, and a count. It gives the second.
extern const Reduction deviations_reduction;

/// The leaf map of a scaled product: x = significand · 2^exponent, with a significand in ±[1, 2) unless it is special.
extern const ElementwiseOp significand_op;
extern const ElementwiseOp exponent_op;

/// The one that combines by this elementwise op, or null.
const Reduction* find_reduction(std::string_view op);

/// The dtype that a reduction with a result of `dtype` combines in.
constexpr DType accumulator_dtype(DType dtype) { return dtype == bool_ ? uint8 : widened(dtype); }

}  // namespace isobit::math
