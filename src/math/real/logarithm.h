#pragma once

#include "math/real/wide.h"

namespace isobit::math {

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

}  // namespace isobit::math
