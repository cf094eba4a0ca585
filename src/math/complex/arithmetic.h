#pragma once

#include "math/number.h"
#include "math/real/wide.h"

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

}  // namespace isobit::math::complex
