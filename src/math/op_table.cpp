#include <array>
#include <numbers>
#include <unordered_map>

#include "base/check.h"
#include "math/complex/functions.h"
#include "math/ops.h"
#include "math/real/functions.h"
#include "math/special/functions.h"

namespace isobit::math {
namespace {

using V = Value;
using Z = Number;
using enum Domain;

constexpr Rule arithmetic{.computes = true};
constexpr Rule to_float{.operands = Rule::Operands::inexact, .computes = true};
constexpr Rule compare{.result = Rule::Result::boolean, .computes = true};
constexpr Rule logical{.operands = Rule::Operands::boolean};
constexpr Rule keep_bits{};
constexpr Rule float_bits{.operands = Rule::Operands::inexact};
constexpr Rule test_bits{.result = Rule::Result::boolean};
constexpr Rule to_real{.result = Rule::Result::real};
constexpr Rule choice{.has_condition = true};

V same(V x) { return x; }
V both(V a, V b) { return a & b; }
V either(V a, V b) { return a | b; }
V one_of(V a, V b) { return a ^ b; }
V invert(V x) { return x.dtype() == bool_ ? !x : ~x; }
V isinf(V x) { return is_float(x.dtype()) ? is_infinite(x) : is_nan(x); }
V isfinite(V x) { return is_float(x.dtype()) ? is_finite(x) : !is_nan(x); }
V where(V condition, V a, V b) { return select(condition, a, b); }

// The formulas define these functions, with every rounding in them.
V silu(V x) { return x * sigmoid(x); }
V gelu(V x) { return (0.5 * x) * (1 + erf(x * (std::numbers::sqrt2 / 2))); }

V gelu_by_tanh(V x) {
  constexpr double root_of_two_over_pi = 0.7978845608028654;
  return (0.5 * x) * (1 + tanh(root_of_two_over_pi * (x + 0.044715 * ((x * x) * x))));
}

Z where_complex(Z condition, Z a, Z b) { return select_number(condition.real, a, b); }
Z differ(Z a, Z b) { return {!complex::equal(a, b).real}; }
Z square(Z z) { return complex::multiply(z, z); }
Z rsqrt(Z z) { return complex::reciprocal(complex::sqrt(z)); }

// clang-format off
constexpr auto table = std::to_array<ElementwiseOp>({
  {"add",           arithmetic, all,      [](V a, V b) { return a + b; },        complex::add,         1, "a + b."},
  {"subtract",      arithmetic, no_bool,  [](V a, V b) { return a - b; },        complex::subtract,    1, "a - b."},
  {"multiply",      arithmetic, all,      [](V a, V b) { return a * b; },        complex::multiply,    1, "a * b."},
  {"divide",        to_float,   all,      [](V a, V b) { return a / b; },        complex::divide,      8, "a / b."},
  {"floor_divide",  arithmetic, no_bool,  floor_divide,                          {},                  60, "a // b. An integer over zero gives 0."},
  {"remainder",     arithmetic, no_bool,  remainder,                             {},                  40, "a % b, with the sign of b. An integer over zero gives 0."},
  {"pow",           arithmetic, no_bool,  pow,                                   complex::pow,       150, "a ** b. An integer to a negative power gives 0, unless it is 1 or -1."},
  {"maximum",       arithmetic, all,      [](V a, V b) { return max(a, b); },    {},                   4, "The greater. NaN wins, and -0 < +0."},
  {"minimum",       arithmetic, all,      [](V a, V b) { return min(a, b); },    {},                   4, "The lesser. NaN wins, and -0 < +0."},
  {"fma",           to_float,   all,      [](V a, V b, V c) { return fma(a, b, c); }, {},              1, "a * b + c, rounded once."},
  {"square",        arithmetic, all,      [](V x) { return x * x; },             square,               1, "x * x."},
  {"reciprocal",    to_float,   all,      [](V x) { return 1 / x; },             complex::reciprocal,  8, "1 / x."},
  {"sqrt",          to_float,   all,      ir::sqrt,                              complex::sqrt,        8, "The square root; of a real number, correctly rounded."},
  {"rsqrt",         to_float,   all,      [](V x) { return 1 / sqrt(x); },       rsqrt,               16, "1 / sqrt(x)."},
  {"hypot",         to_float,   all,      hypot,                                 {},                  30, "sqrt(a * a + b * b), with no overflow or underflow on the way."},

  {"positive",      keep_bits,  no_bool,  same,                                  [](Z z) { return z; }, 1, "+x."},
  {"negative",      keep_bits,  no_bool,  negative,                              complex::negative,    1, "-x. Flips a float's sign bit alone."},
  {"abs",           to_real,    all,      absolute,                              complex::abs,         1, "|x|. Clears a real float's sign bit alone."},
  {"sign",          arithmetic, all,      sign,                                  complex::sign,        5, "x / |x|, or 0 for a zero."},
  {"copysign",      float_bits, all,      copysign,                              {},                   2, "a, with the sign bit of b."},
  {"signbit",       test_bits,  all,      signbit,                               {},                   1, "Whether the sign bit is set, as it is in -0.0."},
  {"nextafter",     float_bits, all,      nextafter,                             {},                  15, "The float next to a, on the side of b."},
  {"real",          to_real,    all,      same,                                  [](Z z) { return Z{z.real}; }, 1, "The real part."},
  {"imag",          to_real,    all,      [](V x) { return x.like(0); },         [](Z z) { return Z{z.imag}; }, 1, "The imaginary part."},
  {"conj",          keep_bits,  all,      same,                                  complex::conj,        1, "The complex conjugate."},

  {"round",         arithmetic, all,      round,                                 complex::round,       7, "The nearest whole number; a tie goes to the even one."},
  {"floor",         arithmetic, all,      floor,                                 {},                  14, "The greatest whole number that is not above x."},
  {"ceil",          arithmetic, all,      ceil,                                  {},                  14, "The least whole number that is not below x."},
  {"trunc",         arithmetic, all,      trunc,                                 {},                  10, "x without its fraction."},

  {"equal",         compare,    all,      [](V a, V b) { return a == b; },       complex::equal,       1, "a == b."},
  {"not_equal",     compare,    all,      [](V a, V b) { return a != b; },       differ,               1, "a != b."},
  {"less",          compare,    all,      [](V a, V b) { return a < b; },        {},                   1, "a < b."},
  {"less_equal",    compare,    all,      [](V a, V b) { return a <= b; },       {},                   1, "a <= b."},
  {"greater",       compare,    all,      [](V a, V b) { return a > b; },        {},                   1, "a > b."},
  {"greater_equal", compare,    all,      [](V a, V b) { return a >= b; },       {},                   1, "a >= b."},
  {"isnan",         compare,    all,      ir::is_nan,                            complex::isnan,       1, "Whether x, or a part of it, is NaN."},
  {"isinf",         compare,    all,      isinf,                                 complex::isinf,       2, "Whether x, or a part of it, is infinite."},
  {"isfinite",      compare,    all,      isfinite,                              complex::isfinite,    2, "Whether x is neither infinite nor NaN."},

  {"logical_and",   logical,    all,      both,                                  {},                   1, "Whether both are nonzero."},
  {"logical_or",    logical,    all,      either,                                {},                   1, "Whether either is nonzero."},
  {"logical_xor",   logical,    all,      one_of,                                {},                   1, "Whether exactly one is nonzero."},
  {"logical_not",   logical,    all,      invert,                                {},                   1, "Whether x is zero."},
  {"where",         choice,     all,      where,                                 where_complex,        1, "The second operand where the first is true, else the third."},

  {"bitwise_and",         keep_bits, no_float, both,                             {},                   1, "a & b."},
  {"bitwise_or",          keep_bits, no_float, either,                           {},                   1, "a | b."},
  {"bitwise_xor",         keep_bits, no_float, one_of,                           {},                   1, "a ^ b."},
  {"bitwise_invert",      keep_bits, no_float, invert,                           {},                   1, "~x."},
  {"bitwise_left_shift",  keep_bits, integers, shift_left,                       {},                   4, "a << b. A count that is negative or at least the width gives 0."},
  {"bitwise_right_shift", keep_bits, integers, shift_right,                      {},                   4, "a >> b. A count that is negative or at least the width leaves only the sign."},

  {"exp",           to_float,   all,      exp,                                   complex::exp,        25, "e to the power x."},
  {"exp2",          to_float,   all,      exp2,                                  {},                  25, "2 to the power x."},
  {"expm1",         to_float,   all,      expm1,                                 complex::expm1,      50, "exp(x) - 1, accurate near 0."},
  {"log",           to_float,   all,      log,                                   complex::log,        35, "The natural logarithm."},
  {"log2",          to_float,   all,      log2,                                  complex::log2,       60, "The logarithm to base 2."},
  {"log10",         to_float,   all,      log10,                                 complex::log10,      60, "The logarithm to base 10."},
  {"log1p",         to_float,   all,      log1p,                                 complex::log1p,      60, "log(1 + x), accurate near 0."},
  {"logaddexp",     to_float,   all,      logaddexp,                             {},                  90, "log(exp(a) + exp(b)), with no overflow on the way."},
  {"sigmoid",       to_float,   all,      sigmoid,                               {},                  28, "1 / (1 + exp(-x))."},
  {"erf",           to_float,   all,      erf,                                   {},                  26, "The error function."},
  {"erfinv",        to_float,   all,      erfinv,                                {},                  65, "The inverse of erf: infinite at -1 and 1, and NaN beyond them."},
  {"erfc",          to_float,   all,      erfc,                                  {},                 110, "1 - erf(x), accurate where it is small."},
  {"lgamma",        to_float,   all,      lgamma,                                {},                 200, "The logarithm of the absolute value of the gamma function."},
  {"digamma",       to_float,   all,      digamma,                               {},                 200, "The derivative of lgamma."},
  {"i0",            to_float,   all,      i0,                                    {},                 130, "The modified Bessel function of the first kind, of order 0."},
  {"silu",          to_float,   all,      silu,                                  {},                  30},
  {"gelu",          to_float,   all,      gelu,                                  {},                  30},
  {"gelu_tanh",     to_float,   all,      gelu_by_tanh,                          {},                  44},

  {"sin",           to_float,   all,      sin,                                   complex::sin,        70, "The sine, of any finite angle in radians."},
  {"cos",           to_float,   all,      cos,                                   complex::cos,        70, "The cosine, of any finite angle in radians."},
  {"tan",           to_float,   all,      tan,                                   complex::tan,       110, "The tangent, of any finite angle in radians."},
  {"asin",          to_float,   all,      asin,                                  complex::asin,       30, "The inverse sine."},
  {"acos",          to_float,   all,      acos,                                  complex::acos,       30, "The inverse cosine."},
  {"atan",          to_float,   all,      atan,                                  complex::atan,       50, "The inverse tangent."},
  {"atan2",         to_float,   all,      atan2,                                 {},                  55, "The angle of the point (b, a), from -pi to pi."},
  {"sinh",          to_float,   all,      sinh,                                  complex::sinh,       60, "The hyperbolic sine."},
  {"cosh",          to_float,   all,      cosh,                                  complex::cosh,       60, "The hyperbolic cosine."},
  {"tanh",          to_float,   all,      tanh,                                  complex::tanh,       36, "The hyperbolic tangent."},
  {"asinh",         to_float,   all,      asinh,                                 complex::asinh,     100, "The inverse hyperbolic sine."},
  {"acosh",         to_float,   all,      acosh,                                 complex::acosh,     100, "The inverse hyperbolic cosine."},
  {"atanh",         to_float,   all,      atanh,                                 complex::atanh,      80, "The inverse hyperbolic tangent."},
});
// clang-format on

}  // namespace

std::span<const ElementwiseOp> elementwise_ops() { return table; }

const ElementwiseOp& find_op(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const ElementwiseOp*> rows;
    for (const ElementwiseOp& op : table) rows.emplace(op.name, &op);
    for (const ElementwiseOp& op : special_ops()) rows.emplace(op.name, &op);
    return rows;
  }();
  const auto row = by_name.find(name);
  require(row != by_name.end(), "there is no elementwise op named {}", name);
  return *row->second;
}

}  // namespace isobit::math
