#pragma once

#include "math/number.h"
#include "math/real/functions.h"

// Special values and branch cuts are those of C's Annex G. A NaN may come out with either sign.
namespace isobit::math::complex {

Number add(Number a, Number b);
Number subtract(Number a, Number b);
Number multiply(Number a, Number b);
Number divide(Number a, Number b);
Number reciprocal(Number z);
Number negative(Number z);
Number conj(Number z);
Number round(Number z);
Number sign(Number z);
Number sqrt(Number z);
/// The exponent is an integer of any dtype.
Number whole_power(Number z, Number exponent);

// These give a real number or a bool.
Number abs(Number z);
Number equal(Number a, Number b);
Number isnan(Number z);
Number isinf(Number z);
Number isfinite(Number z);

struct WideNumber {
  Wide real;
  Wide imag;
};
/// The square root of a finite x + iy, where y is not negative.
WideNumber upper_root(Wide x, Value y);

Number exp(Number z);
Number expm1(Number z);
Number sinh(Number z);
Number cosh(Number z);
Number tanh(Number z);
Number sin(Number z);
Number cos(Number z);
Number tan(Number z);

Number log(Number z);
Number log2(Number z);
Number log10(Number z);
Number log1p(Number z);
Number pow(Number base, Number exponent);
Number asin(Number z);
Number acos(Number z);
Number atan(Number z);
Number asinh(Number z);
Number acosh(Number z);
Number atanh(Number z);

}  // namespace isobit::math::complex
