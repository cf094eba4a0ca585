#include "isobit/indexing.h"

#include <utility>

#include "bridge/arrays.h"
#include "graph/evaluate.h"
#include "graph/op.h"
#include "isobit/elementwise.h"
#include "isobit/manipulation.h"
#include "ops/indexing/kernels.h"
#include "ops/indexing/selection.h"
#include "ops/indexing/sparse_gather.h"

namespace isobit {
namespace {

using graph::Ref;
using layout::View;

/// Keeps the elements where the mask is true. If `elements` is null, it gives their positions.
Array compact(const Array& mask, const Array* elements) {
  runtime::Device& device = mask.device().impl();
  const DType dtype = elements != nullptr ? elements->dtype() : int64;
  if (mask.size() == 0) return Array(graph::empty({0}, dtype, device));
  const int64_t tiles = ops::mask_tiles(mask.size(), device.target());
  const Ref flags = graph::packed(mask.impl());
  const Ref ends = graph::record_one({"mask", {{{tiles}, int64}}, ops::CountMask{}}, {flags});
  const auto count = graph::read<int64_t>({ends.node, {{}, {}, tiles - 1}});
  std::vector operands{flags, ends};
  if (elements != nullptr) operands.push_back(graph::packed(elements->impl()));
  return Array(graph::record_one({"mask", {{{count}, dtype}}, ops::MoveMasked{}}, std::move(operands)));
}

Array masked(const Array& x, const Array& mask) {
  // A view would have to be copied whole, and might be far larger than what is kept of it.
  if (x.dtype() == complex128 || !x.impl().view.is_row_major())
    return ops::take_checked(ops::flat(x), compact(mask, nullptr));
  return compact(mask, &x);
}

Array read(const char* op, const Array& x, const std::vector<Index>& indices) {
  if (const auto mask = ops::lone_mask(indices, x.shape(), x.device()); mask && mask->ndim() == x.ndim())
    return masked(x, *mask);
  ops::Selection picked(op, x.impl().view, x.device(), indices);
  if (!picked.arrays.has_any()) return Array(graph::picked({x.impl().node, std::move(picked.view)}));
  return ops::gather(x, picked.with_array_axes(), picked.arrays, picked.place);
}

void require_integers(const char* op, const Indices& indices) {
  const auto* array = std::get_if<Array>(&indices);
  require<IndexError>(array == nullptr || array->dtype() != bool_, "{}: takes integers, not a mask; use x[mask]", op);
}

/// `add` gives the indices to an IndexArrays, with the axis and the stride that they follow.
Array gather_along(const Array& x, int64_t axis, const auto& add) {
  constexpr const char* op = "take_along_axis";
  const int along = ops::checked_axis(op, axis, x.ndim());
  ops::IndexArrays arrays(op, x.device());
  add(arrays, math::IndexedAxis{along, x.shape()[along]}, x.strides()[along]);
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
  if (std::optional<Array> few = ops::gather_from_operands(x, along, *shape, arrays)) return std::move(*few);
  return ops::gather(x, layout::broadcast(source, *shape), arrays, 0);
}

}  // namespace

Array ops::true_positions(const Array& mask) { return compact(mask, nullptr); }

std::vector<Array> ops::unravel(const Array& positions, const Shape& shape) {
  std::vector<Array> indices(shape.size(), positions);
  for (int axis = length(shape) - 1; axis > 0; --axis) {
    indices[axis - 1] = floor_divide(indices[axis], shape[axis]);
    indices[axis] = indices[axis] - indices[axis - 1] * shape[axis];
  }
  return indices;
}

std::vector<Array> nonzero(const Array& x) {
  require(x.ndim() > 0, "nonzero: an array of shape () has no axes to give indices for; reshape it to (1,)");
  return ops::unravel(ops::true_positions(astype(x, bool_)), x.shape());
}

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
  return gather_along(x, axis, [&](ops::IndexArrays& arrays, math::IndexedAxis along, int64_t stride) {
    require_integers("take_along_axis", indices);
    std::visit([&](const auto& given) { arrays.add(given, along, stride); }, indices);
  });
}

Array bridge::take_in_range(const Array& x, const Array& indices, int64_t axis) {
  return gather_along(x, axis,
                      [&](auto& arrays, auto along, int64_t stride) { arrays.add(indices, along, stride, true); });
}

}  // namespace isobit
