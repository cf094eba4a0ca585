#include <cmath>

#include "base/platform.h"
#include "graph/op.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "ops/reduce/reducing.h"
#include "ops/reduce/variance_kernel.h"

namespace isobit {
namespace {

using ops::AxisReducer;

/// A call whose result is a float, or complex.
struct Inexact {
  Inexact(std::string_view op, const Array& x, const ReducedAxes& axes, const auto& options)
      : dtype(ops::inexact_dtype(op, x, options.dtype)),
        reducer(op, x, axes, {options.keepdims, {}, options.ordering}, options.dtype.value_or(x.dtype())),
        elements(ops::accumulated(x, dtype)) {}

  DType dtype;
  AxisReducer reducer;
  Array elements;
};

Array squared_size(const Array& x) { return is_complex(x.dtype()) ? square(real(x)) + square(imag(x)) : square(x); }

/// The sum of the squared deviations from the mean.
Array deviations(const Inexact& call, Ordering ordering) {
  const Array& x = call.elements;
  if (ordering == Ordering::tree) return call.reducer.sum(squared_size(x - call.reducer.keeping_axes().mean(x)));
  return call.reducer.reduce({math::deviations_reduction, {x.impl(), zeros_like(x).impl(), ones_like(x).impl()}}, 0);
}

/// Computes the variance of bools or integers from sums that are exact.
Array integer_variance(const AxisReducer& reducer, const Array& x, ops::VarianceFromSums request) {
  const Array own = is_signed(x.dtype()) ? astype(x, bits_dtype(x.dtype())) ^ sign_bit(x.dtype()) : x;
  const Array word = astype(own, uint64);
  const std::array halves{word & low_bits(32), word >> 32};
  const int term_bits = ops::variance_term_bits(request.count);
  Shape shape;
  std::vector<Array> sums;
  for (const auto& [half, other, first_bit] : ops::variance_terms(request.element_bits, term_bits)) {
    const Array whole = other < 0 ? halves[half] : halves[half] * halves[other];
    const Array sum = reducer.sum((whole >> first_bit) & low_bits(term_bits));
    shape = sum.shape();
    sums.push_back(ops::flat(sum));
  }
  return Array(graph::record_one({"variance", {{shape, widened(request.dtype)}}, request},
                                 {graph::packed(concat(sums, 0).impl())}));
}

Array variance(std::string_view op, const Array& x, const ReducedAxes& axes, const VarianceOptions& options,
               bool takes_root) {
  const ops::OneCall whole;
  const Inexact call(op, x, axes, options);
  require(!std::isnan(options.correction), "{}: the correction is NaN; use 0 for a population, or 1 for a sample", op);
  const platform::DefaultFloatMode float_mode;
  const int64_t count = call.reducer.count();
  const double divisor = static_cast<double>(count) - options.correction;
  const DType dtype = part_dtype(call.dtype);
  if (!is_inexact(x.dtype()) && count > 0 && divisor > 0 && std::isfinite(divisor)) {
    const AxisReducer exact(op, x, axes, {.keepdims = options.keepdims}, uint64);
    return whole.finish(
        astype(integer_variance(exact, x, {bit_width(x.dtype()), count, divisor, dtype, takes_root}), dtype));
  }
  const Array result = deviations(call, options.ordering) / (divisor > 0 ? divisor : NAN);
  return whole.finish(astype(takes_root ? sqrt(result) : result, dtype));
}

Array norm(const AxisReducer& reducer, const Array& x, double ord) {
  if (ord == 2) return sqrt(reducer.sum(squared_size(x)));
  if (ord == 1) return reducer.sum(abs(x));
  if (ord == 0) return reducer.sum(astype(astype(x, bool_), part_dtype(x.dtype())));
  if (ord == HUGE_VAL) return reducer.reduce({math::max_reduction, {abs(x).impl()}}, 0);
  if (ord == -HUGE_VAL) return reducer.extreme(math::min_reduction, abs(x));
  return pow(reducer.sum(pow(abs(x), ord)), 1 / ord);
}

}  // namespace

Array mean(const Array& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const ops::OneCall whole;
  const Inexact call("mean", x, axes, options);
  return whole.finish(astype(call.reducer.mean(call.elements), call.dtype));
}

Array var(const Array& x, const ReducedAxes& axes, const VarianceOptions& options) {
  return variance("var", x, axes, options, false);
}

Array std(const Array& x, const ReducedAxes& axes, const VarianceOptions& options) {
  return variance("std", x, axes, options, true);
}

Array vector_norm(const Array& x, const ReducedAxes& axes, const NormOptions& options) {
  const ops::OneCall whole;
  require(!std::isnan(options.ord), "vector_norm: ord is NaN; use a number, such as 2, or an infinity");
  const Inexact call("vector_norm", x, axes, options);
  return whole.finish(astype(norm(call.reducer, call.elements, options.ord), part_dtype(call.dtype)));
}

}  // namespace isobit
