#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/platform.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/sorting.h"
#include "isobit/statistics.h"
#include "ops/indexing/selection.h"
#include "ops/indexing/totals.h"
#include "ops/reduce/reducing.h"

namespace isobit {
namespace {

using BinRange = std::pair<double, double>;

/// The elements of a real vector, as float64. It launches nothing for one that is stored, so a trace may call it.
std::vector<double> vector_on_host(const Array& x) {
  const HostView view = x.to_host();
  std::vector<double> values;
  for (int64_t i = 0; i < x.size(); ++i) {
    const auto* element = static_cast<const std::byte*>(view.data.get()) + i * view.strides[0] * itemsize(x.dtype());
    values.push_back(decode_float(encode("histogram", read_element(element, x.dtype()), float64), float64));
  }
  return values;
}

BinRange extremes_of(const Array& x) {
  const std::vector<double> ends = vector_on_host(stack({min(x), max(x)}));
  return {ends[0], ends[1]};
}

BinRange outer_edges(const Array& x, const std::optional<BinRange>& range) {
  const auto [first, last] = range ? *range : x.size() > 0 ? extremes_of(x) : BinRange(0, 1);
  require(std::isfinite(first) && std::isfinite(last),
          "histogram: the {} [{}, {}] is not finite; give a finite range, and what lies outside it is left out",
          range ? "range" : "elements' range", first, last);
  require(first <= last, "histogram: the range ({}, {}) runs backwards; give the lower edge first", first, last);
  return first < last ? BinRange(first, last) : BinRange(first - 0.5, last + 0.5);
}

double width_by_rule(BinRule rule, const Array& x) {
  // The C library's `pow` and `log2` differ between machines.
  const auto on_host = [](double value) { return full({}, value, {float64, "cpu"}); };
  const auto power = [&](double base, double exponent) { return pow(on_host(base), exponent).item<double>(); };
  const auto n = static_cast<double>(x.size());
  const auto span = [&] {
    const auto [least, greatest] = extremes_of(x);
    return greatest - least;
  };
  const Array reals = ops::accumulated(x, ops::inexact_dtype("histogram", x, {}));
  switch (rule) {
    case BinRule::square_root: return span() / std::sqrt(n);
    case BinRule::sturges: return span() / (log2(on_host(n)).item<double>() + 1);
    case BinRule::rice: return span() / (2 * power(n, 1.0 / 3));
    case BinRule::scott:
      return power(24 * std::sqrt(std::numbers::pi) / n, 1.0 / 3) * isobit::std(reals).item<double>();
    case BinRule::freedman_diaconis: {
      const std::vector<double> quartiles = vector_on_host(quantile(reals, std::vector{0.25, 0.75}));
      return 2 * (quartiles[1] - quartiles[0]) * power(n, -1.0 / 3);
    }
    case BinRule::automatic: break;
  }
  const double robust = width_by_rule(BinRule::freedman_diaconis, x);
  return std::min(std::max(robust, width_by_rule(BinRule::square_root, x) / 2), width_by_rule(BinRule::sturges, x));
}

int64_t count_by_rule(BinRule rule, const Array& x, const BinRange& outer, const HistogramOptions& options) {
  require<TypeError>(!options.weights, "histogram: the rules for bins take no weights; give a number of bins");
  const Array inside = options.range ? x[(x >= outer.first) & (x <= outer.second)] : x;
  const double width = inside.size() > 0 ? width_by_rule(rule, inside) : 0;
  if (width == 0) return 1;
  const double count = std::ceil((outer.second - outer.first) / (is_float(x.dtype()) ? width : std::max(width, 1.0)));
  require(count <= max_elements, "histogram: the rule gives {} bins for these elements; give a number of bins", count);
  return std::max<int64_t>(static_cast<int64_t>(count), 1);
}

/// The values of `linspace`, made on the host so that they can be checked without a wait.
Array equal_edges(const Array& x, const BinRange& outer, int64_t count) {
  require(count > 0 && count < max_elements, "histogram: bins is {}, but must be at least 1 and below 2^56", count);
  const DType dtype = widened(ops::inexact_dtype("histogram", x, {}));
  const auto [first, last] = outer;
  const double step = (last - first) / static_cast<double>(count);
  const auto edge = [&, first = first, last = last](int64_t i) {
    return decode_float(encode_float(i < count ? static_cast<double>(i) * step + first : last, dtype), dtype);
  };
  const auto require_width = [&](int64_t bin) {
    require(edge(bin) < edge(bin + 1) && std::isfinite(edge(bin + 1) - edge(bin)),
            "histogram: {} cannot hold {} distinct finite edges from {} to {}; use fewer bins, another range, or "
            "elements of float64",
            dtype, count + 1, outer.first, outer.second);
  };
  // Floats are sparsest at an end, so far too many bins are refused before any memory is taken.
  constexpr int64_t probed = 8;
  for (int64_t i = 0; i < std::min(count, probed); ++i) {
    require_width(i);
    require_width(count - 1 - i);
  }
  std::vector<double> edges(count + 1, edge(count));
  for (int64_t i = 0; i < count; ++i) {
    require_width(i);
    edges[i] = edge(i);
  }
  return detail::cast_from_bytes(std::as_bytes(std::span(edges)), {count + 1}, float64, {dtype, x.device()});
}

Array given_edges(const Array& x, const Array& edges) {
  require(edges.ndim() == 1 && edges.size() > 0,
          "histogram: the edges have the shape {}, but must be a vector of one or more", edges.shape());
  require<TypeError>(!is_complex(edges.dtype()), "histogram: edges of {} have no order; take real first",
                     edges.dtype());
  const std::vector<double> values = vector_on_host(edges);
  const auto fall = std::ranges::adjacent_find(values, [](double a, double b) { return !(a <= b); });
  if (fall != values.end()) fail("histogram: the edge {} is followed by {}; sort the edges", fall[0], fall[1]);
  return ops::brought_to("histogram", edges, x.device());
}

Array edges_for(const Array& x, const Bins& bins, const HistogramOptions& options) {
  if (const auto* edges = std::get_if<Array>(&bins)) return given_edges(x, *edges);
  const BinRange outer = outer_edges(x, options.range);
  const auto* rule = std::get_if<BinRule>(&bins);
  return equal_edges(x, outer, rule != nullptr ? count_by_rule(*rule, x, outer, options) : std::get<int64_t>(bins));
}

}  // namespace

Histogram histogram(const Array& x, const Bins& bins, const HistogramOptions& options) {
  const platform::DefaultFloatMode float_mode;
  require<TypeError>(!is_complex(x.dtype()), "histogram: does not take {}, which has no order; take abs or real first",
                     x.dtype());
  std::optional<Array> weights;
  if (options.weights) {
    require(options.weights->shape() == x.shape(), "histogram: weights of shape {} do not match the shape {}",
            options.weights->shape(), x.shape());
    weights = ops::flat(ops::brought_to("histogram", *options.weights, x.device()));
  }
  const Array values = ops::flat(x.dtype() == bool_ ? astype(x, uint8) : x);
  const Array edges = edges_for(values, bins, options);
  const int64_t count = edges.size() - 1;

  // The keys 0 and count + 1 are for what lies below and above the bins. NaN lies above.
  const Array found = searchsorted(edges, values, Side::right);
  // An outer edge that was rounded from an integer may lie just inside it.
  const bool takes_all = !options.range && !std::holds_alternative<Array>(bins);
  const Array keys = takes_all ? clip(found, 1, count) : where(values == edges[-1], count, found);
  const Array counts = ops::totals_of_keys(keys, weights, count + 2)[{Slice{.start = 1, .stop = -1}}];
  if (!options.density) return {counts, edges};

  const DType dtype =
      widened(ops::inexact_dtype("histogram", ops::promoted("histogram", {counts, edges, values})[0], {}));
  const Array widths = astype(is_float(edges.dtype()) ? diff(astype(edges, part_dtype(dtype))) : diff(edges), dtype);
  return {astype(counts, dtype) / widths / astype(sum(counts), dtype), edges};
}

}  // namespace isobit
