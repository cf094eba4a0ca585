#pragma once

#include "math/ops.h"

// The draws that have parameters, and make attempts until one is accepted. docs/random.md gives the mapping.
namespace isobit::math {

// These ops take a uint64 key, an int64 index and a float32 or float64 parameter, and give that dtype.

/// A gamma value is body · exp(-decay · `decay_unit`). The parts stay apart, since for a small concentration that
/// underflows where the ratio of two values does not.
struct GammaOps {
  ElementwiseOp body;
  ElementwiseOp decay;
};
inline constexpr double decay_unit = 0x1p64;
extern const GammaOps gamma_ops;
/// These are independent of the others at the same key and index.
extern const GammaOps second_gamma_ops;

/// Gives the count less floor(rate), which a float holds exactly for far greater rates than it does the count.
extern const ElementwiseOp poisson_excess_op;

/// The successes in `count` trials. The seed is a whole float64 below 2^53, and stands for both key and index.
Value binomial_draw(Value seed, Value count, Value probability);

}  // namespace isobit::math
