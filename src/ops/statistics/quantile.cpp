#include <algorithm>
#include <cmath>

#include "base/platform.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/sorting.h"
#include "isobit/statistics.h"
#include "ops/indexing/selection.h"
#include "ops/sort/reduced_rows.h"

namespace isobit {
namespace {

/// Where the quantile lies among `n` sorted elements, counted from 0. It may lie outside them.
double quantile_position(QuantileMethod method, double n, double q) {
  const double spread = (n - 1) * q;
  // Hyndman and Fan's family, in which element k, counted from 1, is the quantile (k - a) / (n + 1 - a - b).
  const auto continuous = [&](double a, double b) { return n * q + (a + q * (1 - a - b)) - 1; };
  using enum QuantileMethod;
  // clang-format off
  switch (method) {
    case linear:                    return spread;
    case lower:                     return std::floor(spread);
    case higher:                    return std::ceil(spread);
    case nearest:                   return std::nearbyint(spread);
    case midpoint:                  return (std::floor(spread) + std::ceil(spread)) / 2;
    case inverted_cdf:              return std::ceil(n * q) - 1;
    case averaged_inverted_cdf:     return (std::ceil(n * q) - 1 + std::floor(n * q)) / 2;
    case closest_observation:       return std::nearbyint(n * q) - 1;
    case interpolated_inverted_cdf: return continuous(0, 1);
    case hazen:                     return continuous(0.5, 0.5);
    case weibull:                   return continuous(0, 0);
    case median_unbiased:           return continuous(1.0 / 3, 1.0 / 3);
    case normal_unbiased:           return continuous(0.375, 0.375);
  }
  // clang-format on
  return spread;
}

/// For each quantile, the sorted elements on either side of it, and how far it lies from the first towards the second.
struct QuantilePlaces {
  QuantilePlaces(QuantileMethod method, int64_t count, const std::vector<double>& shares) {
    const auto n = static_cast<double>(count);
    for (const double q : shares) {
      const double position = std::clamp(quantile_position(method, n, q), 0.0, n - 1);
      const double t = position - std::floor(position);
      below.emplace_back(static_cast<int64_t>(std::floor(position)));
      above.emplace_back(static_cast<int64_t>(std::ceil(position)));
      from_below.emplace_back(t);
      to_above.emplace_back(1 - t);
      is_nearer_below.emplace_back(t < 0.5);
    }
  }

  std::vector<Scalar> below;
  std::vector<Scalar> above;
  std::vector<Scalar> from_below;
  std::vector<Scalar> to_above;
  std::vector<Scalar> is_nearer_below;
};

/// A quantile of 1 is given as `whole`.
Array quantiles_of(const char* op, double whole, const Array& x, std::vector<double> shares, const ReducedAxes& axes,
                   const QuantileOptions& options) {
  const platform::DefaultFloatMode float_mode;
  const ops::OneCall call;
  for (double& q : shares) {
    require(q >= 0 && q <= whole, "{}: q is {}, but must lie between 0 and {}", op, q, whole);
    q /= whole;
  }
  const ops::ReducedRows flat(op, x, axes, options.keepdims);
  const bool chooses = options.method >= QuantileMethod::lower;
  const DType dtype = chooses ? x.dtype() : ops::inexact_dtype(op, x, {});
  Shape shape = flat.result_shape;
  shape.insert(shape.begin(), std::ssize(shares));
  if (x.size() == 0) return ops::of_empty_rows(op, x, flat, shape, dtype);

  const QuantilePlaces places(options.method, flat.rows.dim(1), shares);
  const auto on_device = [&](const std::vector<Scalar>& values, DType as) {
    return from_scalars(values, {std::ssize(values)}, {as, x.device()});
  };
  const Array sorted = sort(flat.rows);
  Array result = ops::take_checked(sorted, on_device(places.below, int64), 1);
  if (!chooses) {
    const Array a = ops::accumulated(result, dtype);
    const Array b = ops::accumulated(ops::take_checked(sorted, on_device(places.above, int64), 1), dtype);
    const Array t = on_device(places.from_below, a.dtype());
    const Array u = on_device(places.to_above, a.dtype());
    const Array gap = b - a;
    const Array usual = where(on_device(places.is_nearer_below, bool_), a + gap * t, b - gap * u);
    result = astype(where(isfinite(gap), usual, where(a == b, a, a * u + b * t)), dtype);
  }
  // NaN is sorted last.
  if (is_float(x.dtype())) result = where(isnan(sorted[{Slice{}, Slice{.start = -1}}]), NAN, result);
  return call.finish(reshape(transpose(result), shape));
}

}  // namespace

Array quantile(const Array& x, double q, const ReducedAxes& axes, const QuantileOptions& options) {
  return squeeze(quantiles_of("quantile", 1, x, {q}, axes, options), {0});
}

Array quantile(const Array& x, const std::vector<double>& q, const ReducedAxes& axes, const QuantileOptions& options) {
  return quantiles_of("quantile", 1, x, q, axes, options);
}

Array percentile(const Array& x, double q, const ReducedAxes& axes, const QuantileOptions& options) {
  return squeeze(quantiles_of("percentile", 100, x, {q}, axes, options), {0});
}

Array percentile(const Array& x, const std::vector<double>& q, const ReducedAxes& axes,
                 const QuantileOptions& options) {
  return quantiles_of("percentile", 100, x, q, axes, options);
}

}  // namespace isobit
