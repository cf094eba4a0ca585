#include "isobit/indexing.h"

#include <utility>

#include "bridge/arrays.h"
#include "isobit/manipulation.h"
#include "ops/indexing/masks.h"
#include "ops/indexing/selection.h"

namespace isobit {
namespace {

using layout::View;

Array read(const char* op, const Array& x, const std::vector<Index>& indices) {
  if (const auto mask = ops::lone_mask(indices, x.shape(), x.device()); mask && mask->ndim() == x.ndim())
    return ops::masked(x, *mask);
  ops::Selection picked(op, x.impl().view, x.device(), indices);
  if (!picked.arrays.has_any()) return Array(graph::picked({x.impl().node, std::move(picked.view)}));
  return ops::gather(x, picked.with_array_axes(), picked.arrays, picked.place);
}

void require_integers(const char* op, const Indices& indices) {
  const auto* array = std::get_if<Array>(&indices);
  require<IndexError>(array == nullptr || array->dtype() != bool_, "{}: takes integers, not a mask; use x[mask]", op);
}

Array gather_along(const char* op, const Array& x, ops::IndexArrays arrays, int along) {
  arrays.finish();
  View source = x.impl().view;
  source.shape[along] = 1;
  const std::optional<Shape> shape = layout::broadcast_shapes(source.shape, arrays.shape());
  if (!shape || length(arrays.shape()) != x.ndim()) {
    fail(
        "{}: indices of shape {} do not fit the shape {}; they need as many axes, and the others than axis {} must "
        "broadcast",
        op, arrays.shape(), x.shape(), along);
  }
  ops::check_shape(op, *shape);
  return ops::gather(x, layout::broadcast(source, *shape), arrays, 0);
}

}  // namespace

Array ops::gather(const Array& x, const View& source, const IndexArrays& arrays, int place) {
  const graph::Checks checks = arrays.check();
  if (source.size() == 0 || x.size() == 0) {
    // An array of no elements carries no checks. And if `x` has none, every index is out of range.
    checks.require_passed();
    return Array(graph::empty(source.shape, x.dtype(), x.device().impl()));
  }
  Shape padded = arrays.shape();
  padded.resize(source.rank() - place, 1);
  const Array offsets = broadcast_to(reshape(arrays.offsets(), padded), source.shape);
  return Array(graph::gather(offsets.impl(), {x.impl().node, source}, arrays.known_offsets(), checks));
}

Array ops::take_checked(const Array& x, const Array& indices, int axis) {
  IndexArrays arrays("take", x.device());
  arrays.add(indices, {axis, x.shape()[axis]}, x.strides()[axis], true);
  arrays.finish();
  View source = x.impl().view;
  source.shape[axis] = indices.size();
  source.strides[axis] = 0;
  return gather(x, source, arrays, axis);
}

Array Array::operator[](const std::vector<Index>& indices) const { return read("index", *this, indices); }
Array Array::operator[](std::initializer_list<Index> indices) const { return (*this)[std::vector(indices)]; }
Array Array::operator[](int64_t index) const { return (*this)[std::vector<Index>{index}]; }
Array Array::operator[](const Array& index) const { return (*this)[std::vector<Index>{index}]; }

Array take(const Array& x, const Indices& indices, std::optional<int64_t> axis) {
  require(axis || x.ndim() == 1, "take: an array of shape {} needs an axis; name one, or reshape it to (-1,)",
          x.shape());
  require_integers("take", indices);
  std::vector<Index> expression(ops::checked_axis("take", axis.value_or(0), x.ndim()), Slice{});
  std::visit([&](const auto& given) { expression.emplace_back(given); }, indices);
  return read("take", x, expression);
}

Array take_along_axis(const Array& x, const Indices& indices, int64_t axis) {
  constexpr const char* op = "take_along_axis";
  const int along = ops::checked_axis(op, axis, x.ndim());
  require_integers(op, indices);
  ops::IndexArrays arrays(op, x.device());
  std::visit([&](const auto& given) { arrays.add(given, {along, x.shape()[along]}, x.strides()[along]); }, indices);
  return gather_along(op, x, std::move(arrays), along);
}

Array bridge::take_in_range(const Array& x, const Array& indices, int64_t axis) {
  constexpr const char* op = "take_along_axis";
  const int along = ops::checked_axis(op, axis, x.ndim());
  ops::IndexArrays arrays(op, x.device());
  arrays.add(indices, {along, x.shape()[along]}, x.strides()[along], true);
  return gather_along(op, x, std::move(arrays), along);
}

}  // namespace isobit
