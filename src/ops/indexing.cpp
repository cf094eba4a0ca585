#include <algorithm>

#include "ops/arguments.h"

namespace isobit {
namespace {

using layout::View;

template <class Kind>
int count_of(const std::vector<Index>& indices) {
  return static_cast<int>(
      std::ranges::count_if(indices, [](const Index& index) { return std::holds_alternative<Kind>(index); }));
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

}  // namespace

Array Array::operator[](const std::vector<Index>& indices) const {
  const int named = count_of<int64_t>(indices) + count_of<Slice>(indices);
  require<IndexError>(named <= ndim(), "index: {} indices are too many for the shape {}", named, shape());
  require<IndexError>(count_of<Ellipsis>(indices) <= 1, "index: there can be only one ellipsis");

  View view{.shape = {}, .strides = {}, .offset = impl_->view.offset};
  int axis = 0;
  const auto keep_axes = [&](int count) {
    for (const int end = axis + count; axis < end; ++axis) append_slice(view, {}, shape()[axis], strides()[axis]);
  };
  for (const Index& index : indices) {
    if (std::holds_alternative<Ellipsis>(index)) {
      keep_axes(ndim() - named);
    } else if (std::holds_alternative<NewAxis>(index)) {
      append_slice(view, {}, 1, 0);
    } else if (const auto* slice = std::get_if<Slice>(&index)) {
      append_slice(view, *slice, shape()[axis], strides()[axis]);
      ++axis;
    } else {
      const int64_t position = std::get<int64_t>(index);
      const int64_t size = shape()[axis];
      require<IndexError>(position >= -size && position < size, "index: {} is out of range for axis {} of size {}",
                          position, axis, size);
      view.offset += (position < 0 ? position + size : position) * strides()[axis++];
    }
  }
  keep_axes(ndim() - axis);
  ops::check_shape("index", view.shape);
  return ops::with_view(*this, std::move(view));
}

}  // namespace isobit
