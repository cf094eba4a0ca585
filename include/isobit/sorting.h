#pragma once

#include <optional>

#include "isobit/array.h"
#include "isobit/reduction.h"

// Every sort is stable and compares by value: -0 equals +0, and NaN comes last in either direction.
namespace isobit {

struct SortOptions {
  std::int64_t axis = -1;
  bool descending = false;
};

/// The elements keep their bits.
Array sort(const Array& x, const SortOptions& options = {});
/// The int64 indices that sort `x`.
Array argsort(const Array& x, const SortOptions& options = {});

struct TopkOptions {
  std::int64_t axis = -1;
  bool largest = true;
};
struct Topk {
  Array values;
  Array indices;
};
/// The first `k` of a sort, which is a descending one if `largest`.
Topk topk(const Array& x, std::int64_t k, const TopkOptions& options = {});

struct MedianOptions {
  bool keepdims = false;
  /// Of two middle elements it takes the lower, as PyTorch does, and not their mean. The dtype then stays.
  bool lower = false;
};
/// The middle of the sorted elements. It is NaN if any is, or if there are none.
Array median(const Array& x, const ReducedAxes& axes = all_axes, const MedianOptions& options = {});
/// The median of the elements that are not NaN.
Array nanmedian(const Array& x, const ReducedAxes& axes = all_axes, const MedianOptions& options = {});

enum class Side : std::uint8_t { left, right };
/// Where each value would go in `sorted`, or in `sorted[sorter]`: before its equals, or on the right after them.
Array searchsorted(const Array& sorted, const Operand& values, Side side = Side::left,
                   const std::optional<Array>& sorter = {});

// These give the distinct values of the flattened array, in ascending order. Each NaN counts as distinct. They wait for
// the number of values.
struct UniqueCounts {
  Array values;
  Array counts;
};
struct UniqueInverse {
  Array values;
  /// For each element of `x`, its place among the values. It has the shape of `x`.
  Array inverse_indices;
};
struct UniqueAll {
  Array values;
  /// The position in `x` where each value first occurs.
  Array indices;
  Array inverse_indices;
  Array counts;
};
Array unique_values(const Array& x);
UniqueCounts unique_counts(const Array& x);
UniqueInverse unique_inverse(const Array& x);
UniqueAll unique_all(const Array& x);

/// Whether each element equals any of `among`, or with `invert` none.
Array isin(const Operand& elements, const Operand& among, bool invert = false);

}  // namespace isobit
