#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "isobit/array.h"
#include "isobit/reduction.h"

// Histograms, quantiles and interpolation. docs/statistics.md defines every result.
namespace isobit {

/// A rule that chooses the number of equal bins from the data.
enum class BinRule : std::uint8_t { automatic, freedman_diaconis, rice, scott, square_root, sturges };
/// A number of equal bins, a rule for that number, or the edges, which must not decrease.
using Bins = std::variant<std::int64_t, BinRule, Array>;

struct HistogramOptions {
  /// The outer edges of equal bins. By default they are the least and the greatest element, which the call waits for.
  std::optional<std::pair<double, double>> range{};
  /// Divides each count by its bin's width, and then by the sum of the counts.
  bool density = false;
  /// What each element adds to its bin. They have the shape of `x`, and are added in row-major order.
  std::optional<Array> weights{};
};
struct Histogram {
  Array counts;
  Array edges;
};
/// Bin i has the elements in [edges[i], edges[i + 1]), and the last bin has those at its upper edge too.
Histogram histogram(const Array& x, const Bins& bins = 10, const HistogramOptions& options = {});

/// NumPy's ways to place a quantile among the sorted elements.
enum class QuantileMethod : std::uint8_t {
  linear,
  midpoint,
  averaged_inverted_cdf,
  interpolated_inverted_cdf,
  hazen,
  weibull,
  median_unbiased,
  normal_unbiased,
  // Those from here on choose an element, and so keep the dtype.
  lower,
  higher,
  nearest,
  inverted_cdf,
  closest_observation,
};
struct QuantileOptions {
  QuantileMethod method = QuantileMethod::linear;
  bool keepdims = false;
};
/// The value below which the share `q` of the elements lies. It is NaN if any element is, or if there are none.
Array quantile(const Array& x, double q, const ReducedAxes& axes = all_axes, const QuantileOptions& options = {});
/// One result for each share, along a new first axis. The elements are sorted once.
Array quantile(const Array& x, const std::vector<double>& q, const ReducedAxes& axes = all_axes,
               const QuantileOptions& options = {});
/// These give the `quantile` at q / 100.
Array percentile(const Array& x, double q, const ReducedAxes& axes = all_axes, const QuantileOptions& options = {});
Array percentile(const Array& x, const std::vector<double>& q, const ReducedAxes& axes = all_axes,
                 const QuantileOptions& options = {});

struct InterpOptions {
  /// The results below the first point and above the last. By default they are those points' values.
  std::optional<Operand> left{};
  std::optional<Operand> right{};
  /// The function repeats with this period. The points may then be in any order, and `left` and `right` are not used.
  std::optional<double> period{};
};
/// The values at `x` of the function that joins the points (xp[i], fp[i]) with straight lines. `xp` must not decrease.
Array interp(const Operand& x, const Array& xp, const Array& fp, const InterpOptions& options = {});

}  // namespace isobit
