#include "ops/indexing/selection.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "bridge/arrays.h"
#include "graph/evaluate.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/manipulation.h"

namespace isobit::ops {
namespace {

using graph::Ref;
using layout::View;

Ref broadcast(const Array& x, const Shape& shape) { return {x.impl().node, layout::broadcast(x.impl().view, shape)}; }

Ref everywhere(const Array& model, DType dtype, uint64_t bits) {
  return broadcast(Array(graph::constant({}, dtype, {bits}, model.device().impl())), model.shape());
}

void append_slice(View& view, const Slice& slice, int64_t size, int64_t stride) {
  require(slice.step != 0, "index: a slice's step must not be 0");
  const int64_t step = std::clamp(slice.step, -max_elements, max_elements);
  // Going down, a slice starts at the last element and stops before the first.
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = low + size;
  const auto place = [&](int64_t bound) { return std::clamp(bound < 0 ? bound + size : bound, low, high); };
  const int64_t start = slice.start ? place(*slice.start) : step > 0 ? low : high;
  const int64_t stop = slice.stop ? place(*slice.stop) : step > 0 ? high : low;
  const int64_t count = ceil_div(std::max<int64_t>(step > 0 ? stop - start : start - stop, 0), std::abs(step));
  view.shape.push_back(count);
  view.strides.push_back(count > 1 ? stride * step : stride);
  if (count > 0) view.offset += start * stride;
}

const Array* as_mask(const Index& index) {
  const auto* array = std::get_if<Array>(&index);
  return array != nullptr && array->dtype() == bool_ ? array : nullptr;
}

bool is_array(const Index& index) {
  return std::holds_alternative<Array>(index) || std::holds_alternative<HostIndices>(index);
}

/// The axes that an index uses up; an ellipsis takes those that are left.
int axes_of(const Index& index) {
  if (const Array* mask = as_mask(index)) return mask->ndim();
  return std::holds_alternative<NewAxis>(index) || std::holds_alternative<Ellipsis>(index) ? 0 : 1;
}

/// A mask stands for an array of indices for each of its axes, or for fewer where the view walks several as one.
void add_mask(const char* op, IndexArrays& arrays, const Array& mask, const View& whole, int first) {
  for (int axis = 0; axis < mask.ndim(); ++axis) {
    // As in NumPy, an empty axis of a mask matches any.
    require<IndexError>(mask.shape()[axis] == whole.shape[first + axis] || mask.shape()[axis] == 0,
                        "{}: a mask of shape {} does not match axis {} of the shape {}; their sizes must be equal", op,
                        mask.shape(), first + axis, whole.shape);
  }
  Shape shape(whole.shape.begin() + first, whole.shape.begin() + first + mask.ndim());
  Strides strides(whole.strides.begin() + first, whole.strides.begin() + first + mask.ndim());
  if (layout::merge_axes(shape, std::array{&strides}, 0, mask.ndim()) == 0) {
    shape = {1};
    strides = {0};
  }
  const std::vector<Array> indices = unravel(true_positions(mask), shape);
  for (int axis = 0; axis < length(shape); ++axis) arrays.add(indices[axis], {first, shape[axis]}, strides[axis], true);
}

}  // namespace

Array brought_to(std::string_view op, const Array& x, Device device) {
  if (!x.device().is_host()) check_same_device(op, device, x.device());
  return x.to_device(device);
}

void IndexArrays::add(const Array& indices, math::IndexedAxis axis, int64_t stride, bool is_checked) {
  require<IndexError>(is_integer(indices.dtype()), "{}: an array of {} cannot be an index; cast it to an integer dtype",
                      op_, indices.dtype());
  axis.is_unsigned = indices.dtype() == uint64;
  if (indices.device() != device_ && indices.device().is_host())
    return add({astype(indices, int64).to_vector<int64_t>(), indices.shape(), axis.is_unsigned}, axis, stride);
  arrays_.push_back({astype(brought_to(op_, indices, device_), int64), axis, axis.size > 1 ? stride : 0, is_checked});
}

void IndexArrays::add(const HostIndices& indices, math::IndexedAxis axis, int64_t stride) {
  axis.is_unsigned = indices.are_unsigned;
  add(asarray(indices.values, indices.shape, device_), axis, stride, true);
  const auto outside = std::ranges::find_if_not(indices.values, [&](int64_t index) { return axis.holds(index); });
  if (outside != indices.values.end())
    host_faults_.push_back({layout::unravel(outside - indices.values.begin(), indices.shape), axis, *outside});
}

void IndexArrays::finish() {
  for (const IndexArray& array : arrays_) {
    const std::optional<Shape> together = layout::broadcast_shapes(shape_, array.indices.shape());
    if (!together) {
      fail<IndexError>("{}: index arrays of the shapes {} do not broadcast together; only sizes of 1 can grow", op_,
                       join(arrays_, ", ", [](const IndexArray& each) { return to_string(each.indices.shape()); }));
    }
    shape_ = *together;
  }
  check_shape(op_, shape_);
  if (host_faults_.empty() || size() == 0) return;
  for (HostFault& fault : host_faults_) {
    while (fault.at.size() < shape_.size()) fault.at.insert(fault.at.begin(), 0);
  }
  const HostFault& first =
      *std::ranges::min_element(host_faults_, std::ranges::lexicographical_compare, &HostFault::at);
  first.axis.refuse(op_, first.index);
}

IndexArrays IndexArrays::with_stride(int64_t stride) const {
  IndexArrays moved = *this;
  for (IndexArray& array : moved.arrays_) array.stride = array.axis.size > 1 ? stride : 0;
  return moved;
}

fusion::Offsets IndexArrays::known_offsets() const {
  fusion::Offsets known;
  for (const IndexArray& array : arrays_) {
    known.unit = std::gcd(known.unit, array.stride);
    known.furthest += std::max<int64_t>(array.stride * (array.axis.size - 1), 0);
  }
  return known;
}

Array IndexArrays::offsets(int64_t unit) const {
  std::optional<Array> sum;
  for (const auto& [indices, axis, stride, is_checked] : arrays_) {
    const Array own(graph::apply(
        math::offset_op,
        {indices.impl(), everywhere(indices, int64, axis.size), everywhere(indices, int64, stride / unit)}, int64));
    sum = sum ? *sum + own : own;
  }
  return sum.value();
}

graph::Checks IndexArrays::check() const {
  std::optional<Array> faults;
  for (const auto& [indices, axis, stride, is_checked] : arrays_) {
    if (is_checked || size() == 0) continue;
    const Array own(
        graph::apply(math::check_op, {indices.impl(), everywhere(indices, uint64, axis.word())}, math::fault_dtype));
    const Shape shape = broadcast_together(op_, own.shape(), faults.value_or(own).shape());
    faults = !faults ? own
                     : Array(graph::apply(math::first_fault_op, {broadcast(*faults, shape), broadcast(own, shape)},
                                          math::fault_dtype));
  }
  if (!faults) return {};
  const graph::Extent all{static_cast<std::uint32_t>(low_bits(faults->ndim()))};
  const Ref first = faults->size() == 1
                        ? reshape(*faults, {}).impl()
                        : graph::reduce(math::first_fault_reduction, {faults->impl()}, math::fault_dtype, all, {});
  return {op_, first};
}

graph::Checks IndexArrays::inherited() const {
  graph::Checks all;
  for (const IndexArray& array : arrays_) all.add(array.indices.impl().node->checks);
  return all;
}

Selection::Selection(const char* op, const View& whole, Device device, const std::vector<Index>& indices)
    : view{.shape = {}, .strides = {}, .offset = whole.offset}, arrays(op, device) {
  int named = 0;
  for (const Index& index : indices) named += axes_of(index);
  require<IndexError>(named <= whole.rank(), "{}: {} indices are too many for the shape {}", op, named, whole.shape);
  bridge::check_index_count(op, indices.size());
  const auto is_ellipsis = [](const Index& index) { return std::holds_alternative<Ellipsis>(index); };
  require<IndexError>(std::ranges::count_if(indices, is_ellipsis) <= 1, "{}: there can be only one ellipsis", op);

  int axis = 0;
  const auto keep_axes = [&](int first, int count) {
    for (int kept = first; kept < first + count; ++kept) append_slice(view, {}, whole.shape[kept], whole.strides[kept]);
  };
  // Beside an array, an integer counts as one. Their axes stay in place if they all stand together, and else go first.
  int stretches = 0;
  bool in_stretch = false;
  for (const Index& index : indices) {
    const bool picks = is_array(index) || std::holds_alternative<int64_t>(index);
    if (picks && !in_stretch) place = stretches++ == 0 ? view.rank() : 0;
    in_stretch = picks;
    if (is_ellipsis(index)) {
      keep_axes(axis, whole.rank() - named);
      axis += whole.rank() - named;
    } else if (std::holds_alternative<NewAxis>(index)) {
      append_slice(view, {}, 1, 0);
    } else if (const Array* mask = as_mask(index)) {
      add_mask(op, arrays, brought_to(op, *mask, device), whole, axis);
      is_distinct = std::ranges::count_if(indices, is_array) == 1;
    } else if (const auto* slice = std::get_if<Slice>(&index)) {
      append_slice(view, *slice, whole.shape[axis], whole.strides[axis]);
    } else if (const auto* array = std::get_if<Array>(&index)) {
      arrays.add(*array, {axis, whole.shape[axis]}, whole.strides[axis]);
    } else if (const auto* list = std::get_if<HostIndices>(&index)) {
      arrays.add(*list, {axis, whole.shape[axis]}, whole.strides[axis]);
    } else {
      const int64_t position = std::get<int64_t>(index);
      const math::IndexedAxis along{axis, whole.shape[axis]};
      if (!along.holds(position)) along.refuse(op, position);
      view.offset += (position < 0 ? position + along.size : position) * whole.strides[axis];
    }
    axis += axes_of(index);
  }
  keep_axes(axis, whole.rank() - axis);
  arrays.finish();
  check_shape(op, arrays.has_any() ? with_array_axes().shape : view.shape);
}

View Selection::with_array_axes() const {
  View wide = view;
  const Strides still(arrays.shape().size(), 0);
  wide.shape.insert(wide.shape.begin() + place, arrays.shape().begin(), arrays.shape().end());
  wide.strides.insert(wide.strides.begin() + place, still.begin(), still.end());
  return wide;
}

std::optional<Array> lone_mask(const std::vector<Index>& indices, const Shape& shape, Device device) {
  const Array* mask = indices.size() == 1 ? as_mask(indices[0]) : nullptr;
  if (mask == nullptr || mask->ndim() > length(shape) ||
      !std::equal(mask->shape().begin(), mask->shape().end(), shape.begin())) {
    return std::nullopt;
  }
  return brought_to("index", *mask, device);
}

}  // namespace isobit::ops

void isobit::bridge::check_index_count(const char* op, std::size_t count) {
  // A mask with no axes neither uses one nor adds one, but costs a wait.
  constexpr std::size_t most_indices = std::size_t{4} * max_rank;
  require<IndexError>(count <= most_indices, "{}: {} indices are past the limit of {}", op, count, most_indices);
}
