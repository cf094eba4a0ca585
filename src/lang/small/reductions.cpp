#include "math/reductions.h"

#include <algorithm>
#include <cmath>

#include "lang/small/elements.h"

namespace isobit::lang {
namespace {

using Elements = std::vector<Value>;

/// Gives significand · 2^exponent, as the last step of an array's `prod` does.
const math::ElementwiseOp rescale_op{"rescale",
                                     {},
                                     math::Domain::all,
                                     [](ir::Value significand, ir::Value exponent) {
                                       return math::scaled_product_reduction.project({significand, exponent}).real;
                                     },
                                     {},
                                     8};

Elements each_of(Elements x, const std::function<Value(const Value&)>& function) {
  for (Value& each : x) each = function(each);
  return x;
}
Elements accumulated_as(Elements x, DType dtype) {
  return each_of(std::move(x), [&](const Value& each) { return in_dtype(each, math::accumulator_dtype(dtype)); });
}
Value fold_by_op(std::string_view op, Elements x) {
  return fold_as_tree(std::move(x), [&](const Value& a, const Value& b) { return lang::apply(op, {a, b}); });
}

Value sum_of(const Elements& x) {
  const DType dtype = math::sum_dtype(x[0].dtype());
  return in_dtype(sum_as_tree(accumulated_as(x, dtype)), dtype);
}

Value product_of(const Elements& x) {
  const DType dtype = math::sum_dtype(x[0].dtype());
  const Elements factors = accumulated_as(x, dtype);
  if (!is_float(dtype)) return fold_by_op("multiply", factors);
  const DType own = factors[0].dtype();
  using Scaled = std::pair<Value, Value>;
  std::vector<Scaled> leaves;
  for (const Value& factor : factors) {
    leaves.emplace_back(apply_as(math::significand_op, {factor}, own),
                        apply_as(math::exponent_op, {factor}, signed_of_size(itemsize(own))));
  }
  const auto [significand, exponent] = fold_as_tree(leaves, [](const Scaled& a, const Scaled& b) {
    const Value product = a.first * b.first;
    const Value sum = a.second + b.second;
    const Value carries = abs(product) >= 2;
    return Scaled(where(carries, product * 0.5, product), where(carries, sum + 1, sum));
  });
  return cast_like(apply_as(rescale_op, {significand, exponent}, own), x[0]);
}

/// A lone NaN meets itself, which makes it the canonical one.
Value extreme_of(std::string_view op, const Elements& x) {
  return fold_by_op(op, x.size() > 1 ? x : Elements{x[0], x[0]});
}

/// Whether the best element so far beats a later one. The first NaN beats all.
Value stays_best(std::string_view name, const Value& best, const Value& later) {
  const Value stays = name == "argmax" ? later <= best : later >= best;
  return is_float(best.dtype()) ? stays | isnan(best) : stays;
}

Value position_of_extreme(std::string_view name, const Elements& x) {
  Value best = x[0];
  Value position = astype(Value(0), int64);
  for (int number = 1; number < length(x); ++number) {
    const Value stays = stays_best(name, best, x[number]);
    best = where(stays, best, x[number]);
    position = where(stays, position, number);
  }
  return position;
}

Value truth_of(std::string_view op, const Elements& x) {
  return fold_by_op(op, each_of(x, [](const Value& each) { return astype(each, bool_); }));
}

/// Computes in the accumulator's dtype, and rounds a result that is wider than the elements.
Value in_floats(const Elements& x, const std::function<Value(const Elements&)>& function) {
  const Elements floats = each_of(x, as_inexact);
  const DType dtype = floats[0].dtype();
  const Value result = function(accumulated_as(floats, dtype));
  return is_half(dtype) ? astype(result, dtype) : result;
}

Value mean_of(const Elements& x) {
  const Value total = sum_as_tree(x);
  if (!is_complex(total.dtype())) return total / length(x);
  return from_real_and_imag(real(total) / length(x), imag(total) / length(x));
}

/// The 2-norm, after `scale` has been applied to each real or imaginary part.
Value root_of_squares(const Elements& x, const std::function<Value(const Value&)>& scale) {
  return sqrt(sum_as_tree(each_of(x, [&](const Value& z) {
    if (!is_complex(z.dtype())) return square(scale(z));
    const Value first = square(scale(real(z)));
    return first + square(scale(imag(z)));
  })));
}

Value plain_norm_of(const Elements& x) { return root_of_squares(x, std::identity()); }

Value scaled_norm_of(const Elements& x) {
  const Binade binade(fold_by_op("maximum", each_of(x, [](const Value& z) {
                                   return is_complex(z.dtype()) ? maximum(abs(real(z)), abs(imag(z))) : abs(z);
                                 })));
  return root_of_squares(x, [&](const Value& part) { return part * binade.reciprocal; }) * binade.unit;
}

Value reduce_elements(std::string_view name, const Elements& x) {
  if (name == "sum") return sum_of(x);
  if (name == "prod") return product_of(x);
  if (name == "any" || name == "all") return truth_of(name == "any" ? "logical_or" : "logical_and", x);
  if (name == "mean" || name == "vector_norm") return in_floats(x, name == "mean" ? mean_of : plain_norm_of);
  require(name == "max" || name == "min" || name == "argmax" || name == "argmin",
          "reduce: small arrays have no reduction named '{}'", name);
  require<TypeError>(!is_complex(x[0].dtype()), "{}: does not take {}, which has no order; take abs or real first",
                     name, x[0].dtype());
  if (name.starts_with("arg")) return position_of_extreme(name, x);
  return extreme_of(name == "max" ? "maximum" : "minimum", x);
}

SmallArray reduce_axes(std::string_view name, const SmallArray& x, const std::optional<Axes>& axes, bool keepdims,
                       const std::function<Value(const Elements&)>& reduce_one) {
  Axes reduced;
  for (const int64_t axis : axes.value_or(layout::axes_in_order(x.ndim())))
    reduced.push_back(layout::checked_axis(name, axis, x.ndim()));
  std::ranges::sort(reduced);
  require(std::ranges::adjacent_find(reduced) == reduced.end(), "{}: the axes {} name one twice", name, reduced);
  Axes order;
  Shape shape;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const bool is_kept = std::ranges::count(reduced, axis) == 0;
    if (is_kept) order.push_back(axis);
    if (is_kept || keepdims) shape.push_back(is_kept ? x.shape()[axis] : 1);
  }
  order.insert(order.end(), reduced.begin(), reduced.end());
  const Elements all = each_of(permute_dims(x, order).elements(), settled);
  const int64_t count = length(all) / layout::element_count(shape);
  Elements results;
  for (auto first = all.begin(); first != all.end(); first += count)
    results.push_back(reduce_one(Elements(first, first + count)));
  return {shape, std::move(results)};
}

}  // namespace

Value sum_as_tree(std::vector<Value> terms) { return fold_by_op("add", std::move(terms)) + 0; }

Binade::Binade(const Value& magnitude) : unit(magnitude), reciprocal(magnitude) {
  const DType dtype = magnitude.dtype();
  const DType words = signed_of_size(itemsize(dtype));
  const int64_t step = int64_t{1} << fraction_bits(dtype);
  const int64_t twice_one = step * 2 * exponent_bias(dtype);
  const Value word = view(magnitude, words) & static_cast<int64_t>(infinity_bits(dtype));
  const Value bounded = clip(word, step, twice_one - step);
  unit = cast_like(view(bounded, dtype), magnitude);
  reciprocal = cast_like(view(twice_one - bounded, dtype), magnitude);
}

Value from_real_and_imag(const Value& real, const Value& imag) {
  const Value z = apply_as(math::complex_op, {real, imag}, real.dtype() == float64 ? complex128 : complex64);
  return is_provisional(real) ? provisional(z) : z;
}

SmallArray reduce(std::string_view name, const SmallArray& x, const std::optional<Axes>& axes, bool keepdims) {
  return reduce_axes(name, x, axes, keepdims, [&](const Elements& own) { return reduce_elements(name, own); });
}

Value search_extreme(std::string_view name, int64_t count, const std::function<Value(const Value&)>& element) {
  Variable best(element(0));
  Variable position(0);
  serial_for({1, count}, [&](const Value& number) {
    const Value own = element(number);
    const Value stays = stays_best(name, best, own);
    best = where(stays, best, own);
    position = where(stays, position, number);
  });
  return clip(position, 0, count - 1);
}

SmallArray scaled_norm(const SmallArray& x, const std::optional<Axes>& axes, bool keepdims) {
  return reduce_axes("vector_norm", x, axes, keepdims,
                     [](const Elements& own) { return in_floats(own, scaled_norm_of); });
}

}  // namespace isobit::lang
