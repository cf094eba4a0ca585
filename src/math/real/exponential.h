#pragma once

#include "math/real/wide.h"

namespace isobit::math {

Value exp(Value x);
Value exp2(Value x);
Value expm1(Value x);
Value sigmoid(Value x);
Value erf(Value x);
Value sinh(Value x);
Value cosh(Value x);
Value tanh(Value x);

/// Past this size of x, exp(x) is 0 or infinity.
double exp_limit(DType dtype);

/// exp(x) = (1 + excess) · 2^exponent.
struct Exponential {
  Wide excess;
  Value exponent;

  Wide significand() const { return Wide{excess.high.like(1)} + excess; }
};

/// Holds sinh(x) and cosh(x), both divided by 2^exponent.
struct Hyperbolic {
  Wide sinh;
  Wide cosh;
  Value exponent;
};

/// The size of x may be up to a few times `exp_limit`. For `hyperbolic`, x must not be negative.
Exponential exponential(Wide x);
Hyperbolic hyperbolic(Value x);

}  // namespace isobit::math
