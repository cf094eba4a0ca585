#pragma once

#include "math/number.h"

// Special values and branch cuts are those of C's Annex G. A NaN may come out with either sign.
namespace isobit::math::complex {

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
