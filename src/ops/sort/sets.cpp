#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/manipulation.h"
#include "isobit/reduction.h"
#include "isobit/sorting.h"
#include "ops/array/one_call.h"
#include "ops/indexing/selection.h"

namespace isobit {
namespace {

using ops::flat;

/// Complex numbers go by their real parts, and then by their imaginary ones.
Array order_of(const Array& x) {
  if (!is_complex(x.dtype())) return argsort(x);
  const Array by_imag = argsort(imag(x));
  return ops::take_checked(by_imag, argsort(ops::take_checked(real(x), by_imag)));
}

Array sorted_values(const Array& x) { return is_complex(x.dtype()) ? ops::take_checked(x, order_of(x)) : sort(x); }

/// The runs of equal values in a sorted array.
struct Runs {
  explicit Runs(const Array& sorted)
      : is_first(concat({ones_like(sorted[{Slice{.stop = 1}}], {bool_}),
                         sorted[{Slice{.start = 1}}] != sorted[{Slice{.stop = -1}}]})),
        starts(ops::true_positions(is_first)),
        values(ops::take_checked(sorted, starts)) {}

  Array counts() const {
    return concat({starts[{Slice{.start = 1}}], full_like(starts[{Slice{.stop = 1}}], is_first.size())}) - starts;
  }

  /// Gives the number of each element's run, from the permutation that sorted `x`.
  Array inverse(const Array& x, const Array& order) const {
    const Array ranks = cumulative_sum(is_first) - 1;
    return reshape(
        ops::scatter(
            zeros_like(ranks),
            {.target = layout::View::row_major(ranks.shape()), .keys = order, .updates = ranks, .are_distinct = true}),
        x.shape());
  }

  Array is_first;
  Array starts;
  Array values;
};

/// Looks for integers among floats, or for floats among integers. At least one operand is an array.
Array isin_other_kind(const Operand& elements, const Operand& among) {
  const auto* sought = std::get_if<Array>(&elements);
  const auto* set = std::get_if<Array>(&among);
  if (set == nullptr) return equal(elements, among);
  if (sought == nullptr) return any(equal(elements, among));
  const Array near = astype(is_complex(sought->dtype()) ? real(*sought) : *sought, set->dtype());
  return isin(near, *set) & (near == *sought);
}

}  // namespace

Array unique_values(const Array& x) { return Runs(sorted_values(flat(x))).values; }

UniqueCounts unique_counts(const Array& x) {
  const Runs runs(sorted_values(flat(x)));
  return {runs.values, runs.counts()};
}

UniqueInverse unique_inverse(const Array& x) {
  const UniqueAll all = unique_all(x);
  return {all.values, all.inverse_indices};
}

UniqueAll unique_all(const Array& x) {
  const Array order = order_of(flat(x));
  const Runs runs(ops::take_checked(flat(x), order));
  return {runs.values, ops::take_checked(order, runs.starts), runs.inverse(x, order), runs.counts()};
}

Array isin(const Operand& elements, const Operand& among, bool invert) {
  constexpr int64_t few = 32;
  const bool has_array = std::holds_alternative<Array>(elements) || std::holds_alternative<Array>(among);
  if (has_array && is_inexact(ops::dtype_alone(elements)) != is_inexact(ops::dtype_alone(among))) {
    const ops::OneCall whole;
    const Array found = isin_other_kind(elements, among);
    return whole.finish(invert ? !found : found);
  }
  const std::vector<Array> alike = ops::promoted("isin", {elements, among});
  const Array sought = flat(alike[0]);
  const Array set = flat(alike[1]);
  const auto by_search = [&] {
    const Array sorted = sort(set);
    return ops::take_checked(sorted, minimum(searchsorted(sorted, sought), set.size() - 1)) == sought;
  };
  const Array found =
      set.size() <= few || is_complex(set.dtype()) ? any(expand_dims(sought, {1}) == set, 1) : by_search();
  return reshape(invert ? !found : found, alike[0].shape());
}

}  // namespace isobit
