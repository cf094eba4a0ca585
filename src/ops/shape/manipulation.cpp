#include "isobit/manipulation.h"

#include <algorithm>

#include "ops/arguments.h"

namespace isobit {
namespace {

using layout::View;

/// Works out a size of -1, and checks that the elements are as many.
Shape resolve_shape(const Array& x, const Shape& requested) {
  Shape shape = requested;
  auto* const unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) *unknown = 1;
  require(std::ranges::none_of(shape, [](int64_t size) { return size < 0; }),
          "reshape: in the shape {}, only one size may be negative, and it must be -1", requested);
  ops::check_shape("reshape", shape);
  const int64_t known = layout::element_count(shape);
  const bool fits = unknown != shape.end() ? known != 0 && x.size() % known == 0 : known == x.size();
  require(fits, "reshape: the {} elements of shape {} do not make the shape {}", x.size(), x.shape(), requested);
  if (unknown != shape.end()) *unknown = x.size() / known;
  return shape;
}

}  // namespace

Array reshape(const Array& x, const Shape& shape, std::optional<bool> copy) {
  const View wanted = View::row_major(resolve_shape(x, shape));
  if (x.size() == 0) return ops::with_view(x, wanted);
  if (copy != true) {
    auto seen = layout::compose(wanted, x.impl().view);
    if (auto* view = std::get_if<View>(&seen)) return ops::with_view(x, std::move(*view));
    require(copy != false, "reshape: no view turns shape {} with strides {} into shape {}; allow a copy", x.shape(),
            x.strides(), shape);
  }
  return Array({graph::row_major_copy(x.impl()).node, wanted});
}

Array permute_dims(const Array& x, const Axes& axes) {
  require<AxisError>(length(axes) == x.ndim(), "permute_dims: {} must list each of the {} axes once", axes, x.ndim());
  ops::checked_axes("permute_dims", axes, x.ndim());
  Axes order = axes;
  for (int64_t& axis : order) axis += axis < 0 ? x.ndim() : 0;
  const View& view = x.impl().view;
  return ops::with_view(x, {layout::permuted(view.shape, order), layout::permuted(view.strides, order), view.offset});
}

Array matrix_transpose(const Array& x) {
  require(x.ndim() >= 2, "matrix_transpose: the shape {} has fewer than 2 dimensions", x.shape());
  Axes order = layout::axes_in_order(x.ndim());
  std::swap(order[x.ndim() - 1], order[x.ndim() - 2]);
  return permute_dims(x, order);
}

Array transpose(const Array& x) {
  Axes order = layout::axes_in_order(x.ndim());
  std::ranges::reverse(order);
  return permute_dims(x, order);
}

Array moveaxis(const Array& x, const Axes& from, const Axes& to) {
  require<AxisError>(from.size() == to.size(), "moveaxis: the axes {} and {} differ in number; list them in pairs",
                     from, to);
  const std::uint32_t moved = ops::checked_axes("moveaxis", from, x.ndim());
  const std::uint32_t taken = ops::checked_axes("moveaxis", to, x.ndim());
  Axes order(x.ndim());
  for (int i = 0; i < length(to); ++i) order[ops::checked_axis("moveaxis", to[i], x.ndim())] = from[i];
  for (int place = 0, next = 0; place < x.ndim(); ++place) {
    if ((taken >> place & 1) != 0) continue;
    while ((moved >> next & 1) != 0) ++next;
    order[place] = next++;
  }
  return permute_dims(x, order);
}

Shape broadcast_shapes(const std::vector<Shape>& shapes) {
  Shape all;
  for (const Shape& shape : shapes) {
    ops::check_shape("broadcast_shapes", shape);
    all = ops::broadcast_together("broadcast_shapes", all, shape);
  }
  return all;
}

Array broadcast_to(const Array& x, const Shape& shape) {
  ops::check_shape("broadcast_to", shape);
  require(layout::broadcast_shapes(x.shape(), shape) == shape,
          "broadcast_to: the shape {} does not broadcast to {}; only sizes of 1 can grow", x.shape(), shape);
  return ops::with_view(x, layout::broadcast(x.impl().view, shape));
}

std::vector<Array> broadcast_arrays(const std::vector<Array>& arrays) {
  Shape shape;
  for (const Array& x : arrays) shape = ops::broadcast_together("broadcast_arrays", shape, x.shape());
  std::vector<Array> result = arrays;
  for (Array& x : result) x = broadcast_to(x, shape);
  return result;
}

Array expand_dims(const Array& x, const Axes& axes) {
  Shape shape(x.shape().size() + axes.size(), 1);
  ops::check_shape("expand_dims", shape);
  const std::uint32_t added = ops::checked_axes("expand_dims", axes, length(shape));
  for (int axis = 0, next = 0; axis < length(shape); ++axis) {
    if ((added >> axis & 1) == 0) shape[axis] = x.shape()[next++];
  }
  return reshape(x, shape);
}

Array squeeze(const Array& x, const Axes& axes) {
  const std::uint32_t removed = ops::checked_axes("squeeze", axes, x.ndim());
  Shape shape;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const int64_t size = x.shape()[axis];
    if ((removed >> axis & 1) == 0) {
      shape.push_back(size);
    } else {
      require(size == 1, "squeeze: axis {} of shape {} has size {}, not 1", axis, x.shape(), size);
    }
  }
  return reshape(x, shape);
}

std::vector<Array> unstack(const Array& x, int64_t axis) {
  const Array parts = moveaxis(x, {ops::checked_axis("unstack", axis, x.ndim())}, {0});
  std::vector<Array> slices;
  slices.reserve(parts.dim(0));
  for (int64_t i = 0; i < parts.dim(0); ++i) slices.push_back(parts[i]);
  return slices;
}

std::vector<Array> meshgrid(const std::vector<Array>& vectors, Indexing indexing) {
  const int rank = length(vectors);
  ops::check_shape("meshgrid", Shape(rank, 1));
  std::vector<Array> grids;
  for (int i = 0; i < rank; ++i) {
    require(vectors[i].ndim() == 1, "meshgrid: takes arrays of one axis, not of shape {}; reshape it to (-1,)",
            vectors[i].shape());
    Shape shape(rank, 1);
    shape[indexing == Indexing::xy && rank > 1 && i < 2 ? 1 - i : i] = vectors[i].size();
    grids.push_back(reshape(vectors[i], shape));
  }
  return broadcast_arrays(grids);
}

}  // namespace isobit
