#include "isobit/sorting.h"

#include <cmath>

#include "graph/op.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/indexing.h"
#include "isobit/manipulation.h"
#include "math/ops.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"
#include "ops/sort/kernels.h"
#include "ops/sort/selecting.h"

namespace isobit {
namespace {

void require_ordered(const char* op, DType dtype) {
  require<TypeError>(!is_complex(dtype), "{}: {} numbers have no order; use their real parts, or abs", op, dtype);
}

/// The sorted keys and their int64 indices, or the one of them that is wanted.
std::vector<Array> sorted(const char* op, const Array& x, const SortOptions& options, bool wants_keys,
                          bool wants_indices) {
  require_ordered(op, x.dtype());
  Axes order = layout::axes_in_order(x.ndim());
  const int axis = ops::checked_axis(op, options.axis, x.ndim());
  std::swap(order[axis], order.back());
  const Array rows = permute_dims(x, order);
  const int64_t size = rows.shape().back();
  graph::Op sort{
      op, {}, ops::Sort{x.size() / std::max<int64_t>(size, 1), size, options.descending, wants_keys, wants_indices}};
  if (wants_keys) sort.results.push_back({rows.shape(), x.dtype()});
  if (wants_indices) sort.results.push_back({rows.shape(), ops::counting_dtype(x.size())});
  std::vector<Array> results;
  for (const graph::Ref& result : graph::record(std::move(sort), {graph::packed(rows.impl())}, x.device().impl()))
    results.push_back(permute_dims(Array(result), order));
  if (wants_indices) results.back() = astype(results.back(), int64);
  return results;
}

/// Searches integers for floats, or floats for integers. Each value moves to the nearest one in the dtype of `sorted`
/// that goes in the same place.
Array search_other_kind(const Array& sorted, const Operand& values, Side side) {
  const DType dtype = sorted.dtype();
  const auto* array = std::get_if<Array>(&values);
  const Array near = array != nullptr
                         ? astype(*array, dtype)
                         : full({}, math::neighbour(std::get<Scalar>(values), dtype).value, {dtype, sorted.device()});
  const bool is_left = side == Side::left;
  const Array step = is_float(dtype) ? nextafter(near, is_left ? HUGE_VAL : -HUGE_VAL) : is_left ? near + 1 : near - 1;
  const Array sought = where(is_left ? less(near, values) : greater(near, values), step, near);
  Array found = searchsorted(sorted, sought, side);
  if (is_float(dtype)) return found;
  // What is left is NaN, which comes last, and values beyond the integers' range.
  if (is_left) return where(greater_equal(sought, values), found, sorted.size());
  return where(less_equal(sought, values), found, where(greater(near, values), 0, sorted.size()));
}

}  // namespace

Array sort(const Array& x, const SortOptions& options) { return sorted("sort", x, options, true, false)[0]; }
Array argsort(const Array& x, const SortOptions& options) { return sorted("argsort", x, options, false, true)[0]; }

Topk topk(const Array& x, int64_t k, const TopkOptions& options) {
  const int axis = ops::checked_axis("topk", options.axis, x.ndim());
  require(k >= 0 && k <= x.shape()[axis], "topk: k is {}, but must lie between 0 and {}, the size of axis {}", k,
          x.shape()[axis], axis);
  require_ordered("topk", x.dtype());
  if (ops::is_worth_selecting(x, axis, k)) {
    const ops::OneCall whole;
    const Topk first = ops::select_first(moveaxis(x, {axis}, {-1}), k, options.largest);
    const auto moved_back = [&](const Array& rows) {
      return whole.finish(Array(graph::packed(moveaxis(rows, {-1}, {axis}).impl())));
    };
    return {moved_back(first.values), moved_back(first.indices)};
  }
  std::vector<Index> first(axis + 1, Slice{});
  first.back() = Slice{.stop = k};
  const std::vector<Array> all = sorted("topk", x, {axis, options.largest}, true, true);
  const auto leading = [&](const Array& whole) {
    // A copy lets go of the rest.
    return Array(k < x.shape()[axis] ? graph::row_major_copy(whole[first].impl()) : graph::packed(whole.impl()));
  };
  return {leading(all[0]), leading(all[1])};
}

Array searchsorted(const Array& sorted, const Operand& values, Side side, const std::optional<Array>& sorter) {
  constexpr const char* op = "searchsorted";
  require(sorted.ndim() == 1, "{}: searches an array of one axis, not of the shape {}", op, sorted.shape());
  if (sorter) {
    require(sorter->shape() == sorted.shape(), "{}: a sorter of shape {} cannot sort the shape {}; use argsort", op,
            sorter->shape(), sorted.shape());
  }
  const Array keys = sorter ? take(sorted, *sorter) : sorted;
  const DType sought_dtype = ops::dtype_alone(values);
  require_ordered(op, keys.dtype());
  require_ordered(op, sought_dtype);
  if (is_float(keys.dtype()) != is_float(sought_dtype))
    return search_other_kind(keys.dtype() == bool_ ? astype(keys, uint8) : keys, values, side);
  const std::vector<Array> alike = ops::promoted(op, {keys, values});
  if (sorted.size() == 0) return zeros_like(alike[1], {int64});
  return Array(graph::record_one({op, {{alike[1].shape(), int64}}, ops::Search{side == Side::right}},
                                 {graph::packed(alike[0].impl()), graph::packed(alike[1].impl())}));
}

}  // namespace isobit
