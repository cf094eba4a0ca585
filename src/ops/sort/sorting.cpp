#include "isobit/sorting.h"

#include <cmath>
#include <numeric>

#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/indexing.h"
#include "isobit/manipulation.h"
#include "math/comparison.h"
#include "ops/arguments.h"
#include "ops/sort/sort_rows.h"

namespace isobit {
namespace {

using graph::Ref;
using graph::Runner;

void require_ordered(const char* op, DType dtype) {
  require<TypeError>(!is_complex(dtype), "{}: {} numbers have no order; use their real parts, or abs", op, dtype);
}

/// The sorted keys, or their origins.
Array sorted(const char* op, const Array& x, const SortOptions& options, bool wants_origins) {
  require_ordered(op, x.dtype());
  Axes order(x.ndim());
  std::iota(order.begin(), order.end(), 0);
  const int axis = ops::checked_axis(op, options.axis, x.ndim());
  std::swap(order[axis], order.back());
  const Array rows = permute_dims(x, order);
  const int64_t size = rows.shape().back();
  const ops::SortRequest request{.rows = {x.size() / std::max<int64_t>(size, 1), size},
                                 .descending = options.descending,
                                 .wants_keys = !wants_origins,
                                 .wants_origins = wants_origins};
  const auto run = [request](const Runner& runner, std::span<const Ref> operands) {
    const ops::SortedRows result = ops::sort_rows(runner, operands[0], request);
    return request.wants_origins ? result.origins : result.keys;
  };
  const Array result(
      graph::defer({op, run}, {rows.impl()}, rows.shape(), wants_origins ? request.counting : x.dtype()));
  return permute_dims(wants_origins ? astype(result, int64) : result, order);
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

Array sort(const Array& x, const SortOptions& options) { return sorted("sort", x, options, false); }
Array argsort(const Array& x, const SortOptions& options) { return sorted("argsort", x, options, true); }

Topk topk(const Array& x, int64_t k, const TopkOptions& options) {
  const int axis = ops::checked_axis("topk", options.axis, x.ndim());
  require(k >= 0 && k <= x.shape()[axis], "topk: k is {}, but must lie between 0 and {}, the size of axis {}", k,
          x.shape()[axis], axis);
  std::vector<Index> first(axis + 1, Slice{});
  first.back() = Slice{.stop = k};
  // The copy lets go of the rest.
  const Array indices(graph::row_major_copy(sorted("topk", x, {axis, options.largest}, true)[first].impl()));
  return {take_along_axis(x, indices, axis), indices};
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
  const auto run = [side](const Runner& runner, std::span<const Ref> operands) {
    const Ref& sought = operands[1];
    Ref found = runner.fresh(sought.view.shape, int64);
    runner.run(fusion::search_sorted(sought.node->dtype, side == Side::right, operands[0].view.size(),
                                     sought.view.size(), runner.target),
               {Runner::packed(operands[0]), Runner::packed(sought)}, {found});
    return found;
  };
  return Array(graph::defer({op, run}, {alike[0].impl(), alike[1].impl()}, alike[1].shape(), int64));
}

}  // namespace isobit
