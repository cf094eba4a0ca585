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

/// sinh(x) and cosh(x), both over 2^exponent.
struct Hyperbolic {
  Wide sinh;
  Wide cosh;
  Value exponent;
};

/// These take an x of up to a few times `exp_limit` in size; for `hyperbolic`, not a negative one.
Exponential exponential(Wide x);
Hyperbolic hyperbolic(Value x);

}  // namespace isobit::math
