#pragma once

#include <span>

#include "math/floats.h"
#include "math/ops.h"

// The special functions of real numbers. docs/special.md has their domains and their accuracy.
namespace isobit::math {

Value erfc(Value x);
Value lgamma(Value x);
Value digamma(Value x);
Value i0(Value x);

/// k·log(k / mean) + excess. The excess is mean - k, which the caller may know better than their difference shows.
Value poisson_deviance(Value k, Value mean, Value excess);
/// log(mean^k · exp(-mean) / k!) for a real k ≥ 0. Nothing cancels when k is large.
Value log_poisson_density(Value k, Value mean, Value excess);

/// The ops that only `isobit.torch` calls. They are built from the functions below, which are meant for float64.
std::span<const ElementwiseOp> special_ops();

/// exp(x²)·erfc(x).
Value erfcx(Value x);
/// The logarithm and the inverse of the normal distribution function.
Value log_ndtr(Value x);
Value ndtri(Value p);

Value trigamma(Value x);
/// Hurwitz's function: the sum of (q + k)^-s for k from 0.
Value zeta(Value s, Value q);

/// The regularised incomplete gamma functions, which add up to 1.
Value lower_gamma(Value a, Value x);
Value upper_gamma(Value a, Value x);
/// The derivative in a of the gamma distribution's quantile x.
Value gamma_quantile_slope(Value a, Value x);
/// The derivative in a of the quantile x of Beta(a, total - a), with the second parameter fixed, divided by 1 - x.
Value beta_quantile_slope(Value x, Value a, Value total);

// Bessel functions of order 0 or 1. The scaled ones are I(x)·exp(-|x|) and K(x)·exp(x).
Value scaled_i0(Value x);
Value scaled_i1(Value x);
Value scaled_bessel_k(Value x, double order);
Value bessel_j(Value x, int order);
Value bessel_y(Value x, int order);
Value airy_ai(Value x);

// Orthogonal polynomials. The degree is truncated, and a negative one gives 0.
enum class Chebyshev : std::uint8_t { t, u, v, w };
Value chebyshev(Value x, Value degree, Chebyshev kind);
Value hermite_h(Value x, Value degree);
Value hermite_he(Value x, Value degree);
Value laguerre(Value x, Value degree);
Value legendre(Value x, Value degree);

}  // namespace isobit::math
