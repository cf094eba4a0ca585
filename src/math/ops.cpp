#include "math/ops.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "math/arithmetic.h"
#include "math/cast.h"
#include "math/exponential.h"

namespace isobit::math {
namespace {

using V = Value;
using enum Rule;
using enum Domain;

V same(V x) { return x; }
V add(V a, V b) { return a + b; }
V maximum(V a, V b) { return max(a, b); }

// clang-format off
constexpr auto table = std::to_array<ElementwiseOp>({
  {"add",           arithmetic, all,        add,                                             1, "a + b."},
  {"subtract",      arithmetic, no_bool,    [](V a, V b) { return a - b; },                  1, "a - b."},
  {"multiply",      arithmetic, all,        [](V a, V b) { return a * b; },                  1, "a * b."},
  {"divide",        to_float,   all,        [](V a, V b) { return a / b; },                  8, "a / b, correctly rounded."},
  {"floor_divide",  arithmetic, no_bool,    floor_divide,                                   60, "a // b. An integer over zero gives 0."},
  {"remainder",     arithmetic, no_bool,    remainder,                                      40, "a % b, with the sign of b. An integer over zero gives 0."},
  {"maximum",       arithmetic, all,        maximum,                                         4, "The greater. NaN wins, and -0 < +0."},
  {"minimum",       arithmetic, all,        [](V a, V b) { return min(a, b); },              4, "The lesser. NaN wins, and -0 < +0."},
  {"fma",           to_float,   all,        [](V a, V b, V c) { return fma(a, b, c); },      1, "a * b + c, rounded once."},

  {"equal",         compare,    all,        [](V a, V b) { return a == b; },                 1, "a == b."},
  {"not_equal",     compare,    all,        [](V a, V b) { return a != b; },                 1, "a != b."},
  {"less",          compare,    all,        [](V a, V b) { return a < b; },                  1, "a < b."},
  {"less_equal",    compare,    all,        [](V a, V b) { return a <= b; },                 1, "a <= b."},
  {"greater",       compare,    all,        [](V a, V b) { return a > b; },                  1, "a > b."},
  {"greater_equal", compare,    all,        [](V a, V b) { return a >= b; },                 1, "a >= b."},

  {"logical_and",   logical,    all,        [](V a, V b) { return a & b; },                  1, "Whether both are nonzero."},
  {"logical_or",    logical,    all,        [](V a, V b) { return a | b; },                  1, "Whether either is nonzero."},
  {"logical_xor",   logical,    all,        [](V a, V b) { return a ^ b; },                  1, "Whether exactly one is nonzero."},
  {"logical_not",   logical,    all,        [](V x) { return !x; },                          1, "Whether x is zero."},
  {"where",         choose,     all,        [](V c, V a, V b) { return select(c, a, b); },   1, "The second operand where the first is true, else the third."},

  {"positive",      keep_bits,  no_bool,    same,                                            1, "+x."},
  {"negative",      keep_bits,  no_bool,    negative,                                        1, "-x. Flips a float's sign bit alone."},
  {"abs",           keep_bits,  all,        absolute,                                        1, "|x|. Clears a float's sign bit alone."},
  {"sign",          arithmetic, all,        sign,                                            5, "-1, 0 or 1; NaN for NaN."},
  {"square",        arithmetic, all,        [](V x) { return x * x; },                       1, "x * x."},
  {"sqrt",          to_float,   all,        ir::sqrt,                                        8, "The square root, correctly rounded."},
  {"rsqrt",         to_float,   all,        [](V x) { return 1 / sqrt(x); },                16, "1 / sqrt(x)."},
  {"exp",           to_float,   no_float64, exp,                                            20, "e to the power x, within 1 ULP."},
  {"log",           to_float,   no_float64, log,                                            30, "The natural logarithm, within 1 ULP."},
  {"sigmoid",       to_float,   no_float64, sigmoid,                                        28, "1 / (1 + exp(-x)), within 4 ULP."},
  {"tanh",          to_float,   no_float64, tanh,                                           36, "The hyperbolic tangent, within 2 ULP."},
});
// clang-format on

}  // namespace

const ElementwiseOp astype_op{"astype", keep_bits, all, same, 4, ""};
const ElementwiseOp view_op{"view", reinterpret, all, same, 1, ""};
const ElementwiseOp copy_op{"copy", keep_bits, all, same, 1, ""};

const Reduction sum_reduction{"sum", add, [](DType) { return uint64_t{0}; }, true};
const Reduction max_reduction{"max", maximum, lowest_bits, false};

std::span<const ElementwiseOp> elementwise_ops() { return table; }

const ElementwiseOp& find_op(std::string_view name) {
  const auto* row = std::ranges::find(table, name, &ElementwiseOp::name);
  require(row != table.end(), "there is no elementwise op named {}", name);
  return *row;
}

Value apply(const ElementwiseOp& op, std::span<const Value> operands, DType result) {
  if (op.rule == reinterpret) return bitcast(operands[0], result);
  const bool computes = op.rule == arithmetic || op.rule == to_float || op.rule == compare;
  const int lanes = std::ranges::max(operands, {}, &Value::lanes).lanes();
  std::array<Value, 3> inputs;
  std::ranges::transform(operands, inputs.begin(), [&](Value x) {
    return splat(computes ? cast(x, x.dtype() == bool_ ? uint8 : widened(x.dtype())) : x, lanes);
  });
  const auto& [a, b, c] = inputs;
  switch (op.arity()) {
    case 1: return cast(std::get<0>(op.build)(a), result);
    case 2: return cast(std::get<1>(op.build)(a, b), result);
    default: return cast(std::get<2>(op.build)(a, b, c), result);
  }
}

}  // namespace isobit::math
