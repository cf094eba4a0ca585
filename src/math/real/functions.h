#pragma once

#include "math/floats.h"

// The elementwise functions of real numbers, built from the primitives of the IR.
namespace isobit::math {

// Arithmetic that is more than one primitive.
Value sign(Value x);
Value floor_divide(Value a, Value b);
Value remainder(Value a, Value b);
Value hypot(Value a, Value b);

/// Finds the k that brings max(|a|, |b|) / 2^k near 2^`aim`, or as near as it can while 2^-k stays normal.
Value common_exponent(Value a, Value b, int aim = 0);

// Rounding to whole numbers. Integers stay as they are, and a zero result has the sign of x.
Value round(Value x);  // A tie goes to the even neighbour.
Value floor(Value x);
Value ceil(Value x);
Value trunc(Value x);

// The ops that work on a number's bits. They take 16-bit floats as they are.
Value negative(Value x);
Value absolute(Value x);
Value copysign(Value magnitude, Value sign);
Value signbit(Value x);
Value nextafter(Value from, Value toward);

/// A count that is negative or at least the width shifts every bit out.
Value shift_left(Value x, Value count);
Value shift_right(Value x, Value count);

/// The upper word of the product of two unsigned words of 32 or 64 bits.
Value high_product(Value a, Value b);

// The exponential, and the functions that are built on it.
Value exp(Value x);
Value exp2(Value x);
Value expm1(Value x);
Value sigmoid(Value x);
Value erf(Value x);
Value sinh(Value x);
Value cosh(Value x);
Value tanh(Value x);
/// The same, but for the sign of a zero. It is quicker where every lane is small, and otherwise slower.
Value tanh_of_mostly_small(Value x);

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

// The logarithm, and the functions that are built on it.
Value log(Value x);
Value log2(Value x);
Value log10(Value x);
Value log1p(Value x);
Value logaddexp(Value a, Value b);
Value asinh(Value x);
Value acosh(Value x);
Value atanh(Value x);
Value erfinv(Value x);
/// It takes floats or integers.
Value pow(Value base, Value exponent);

/// A shorter `log`, for an x that is known to be positive and normal.
Value log_of_normal(Value x);

/// log(x · 2^exponent), to a small part of an ULP. x is positive and normal, and the exponent, if any, is a float.
Wide wide_log(Wide x, Value exponent = {});

/// Gives `ordinary` where x is positive and finite, and elsewhere the infinity or NaN that any logarithm gives.
Value with_log_specials(Value x, Value ordinary);

// The trigonometric functions and their inverses.
Value sin(Value x);
Value cos(Value x);
Value tan(Value x);
Value asin(Value x);
Value acos(Value x);
Value atan(Value x);
Value atan2(Value y, Value x);

/// A shorter `sin`, for an x that is known to lie within a few turns of zero.
Value sin_of_small(Value x);

/// Both are NaN unless x is finite. The sine of a zero keeps its sign.
struct Circular {
  Wide sin;
  Wide cos;
};
Circular circular(Value x);

/// atan2(|y|, x), to about an ULP.
Wide upper_angle(Value y, Value x);

}  // namespace isobit::math
