#include <algorithm>
#include <utility>

#include "isobit/elementwise.h"
#include "isobit/sharing.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"
#include "ops/indexing/selection.h"

namespace isobit {
namespace {

using fusion::Border;
using graph::Ref;

template <class Entry>
const Entry& entry_for(const std::vector<Entry>& list, int axis) {
  return list[list.size() == 1 ? 0 : axis];
}

Shape padded_shape(const Array& x, const std::vector<Margins>& widths, Padding mode) {
  require(length(widths) == 1 || length(widths) == x.ndim(),
          "pad: there are {} pairs of widths for the shape {}; give one for each axis, or one for all", widths.size(),
          x.shape());
  Shape shape = x.shape();
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const auto [before, after] = entry_for(widths, axis);
    require(std::min(before, after) >= 0, "pad: the widths ({}, {}) must not be negative; remove elements with a slice",
            before, after);
    require(std::max(before, after) <= max_elements, "pad: the widths ({}, {}) are past the limit of 2^56 elements",
            before, after);
    require(mode == Padding::constant || shape[axis] > 0 || before + after == 0,
            "pad: axis {} of the shape {} is empty, and has nothing to repeat; pad it with a constant", axis,
            x.shape());
    shape[axis] += before + after;
  }
  ops::check_shape("pad", shape);
  return shape;
}

/// The value as one element of the dtype of `x`.
Ref margin_element(const Array& x, const Operand& value) {
  const auto* array = std::get_if<Array>(&value);
  if (array == nullptr) return graph::constant("pad", {}, x.dtype(), std::get<Scalar>(value), x.device().impl());
  require(array->ndim() == 0, "pad: a constant is one number, not an array of shape {}; join arrays with concat",
          array->shape());
  ops::check_cast("pad", array->dtype(), x.dtype());
  return astype(ops::brought_to("pad", *array, x.device()), x.dtype()).impl();
}

Ref between_constants(const Array& x, const Ref& inner, int axis, Margins widths, const MarginValues& values) {
  const Ref first = margin_element(x, values.before);
  const Ref last = values.after ? margin_element(x, *values.after) : first;
  Shape shape = inner.view.shape;
  std::vector<Ref> parts;
  const auto add = [&](const Ref& part, int64_t size) {
    shape[axis] = size;
    if (layout::element_count(shape) > 0) parts.push_back({part.node, layout::broadcast(part.view, shape)});
  };
  add(first, widths.before);
  add(inner, inner.view.shape[axis]);
  add(last, widths.after);
  shape[axis] = widths.before + inner.view.shape[axis] + widths.after;
  return parts.empty() ? graph::empty(shape, x.dtype(), x.device().impl()) : graph::join(std::move(parts), axis);
}

Ref with_own_elements(Ref x, int axis, Margins widths, Padding mode) {
  const Border border = mode == Padding::edge || x.view.shape[axis] == 1 ? Border::edge
                        : mode == Padding::wrap                          ? Border::wrap
                        : mode == Padding::reflect                       ? Border::reflect
                                                                         : Border::symmetric;
  // A border reaches one copy of the axis away. With a whole copy on each side, the longer axis goes on in the same
  // way.
  for (;;) {
    const int64_t size = x.view.shape[axis];
    const int64_t reach = border == Border::reflect ? size - 1 : size;
    if (border == Border::edge || std::max(widths.before, widths.after) <= reach)
      return graph::shift(std::move(x), {axis, widths.before, border}, widths.before + size + widths.after);
    x = graph::shift(std::move(x), {axis, reach, border}, size + 2 * reach);
    widths = {widths.before - reach, widths.after - reach};
  }
}

}  // namespace

Array pad(const Array& x, const std::vector<Margins>& widths, Padding mode, const std::vector<MarginValues>& values) {
  const Shape shape = padded_shape(x, widths, mode);
  require(values.empty() || mode == Padding::constant, "pad: only the mode 'constant' takes values; leave them out");
  require(length(values) <= 1 || length(values) == x.ndim(),
          "pad: there are {} pairs of values for the shape {}; give one for each axis, or one for all", values.size(),
          x.shape());
  if (layout::element_count(shape) == 0) return Array(graph::empty(shape, x.dtype(), x.device().impl()));
  if (shape == x.shape()) return snapshot(x);
  const ops::OneCall whole;
  const MarginValues zeros{Scalar(0)};
  Ref padded = x.impl();
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (shape[axis] == x.shape()[axis]) continue;
    const Margins own = entry_for(widths, axis);
    padded = mode == Padding::constant
                 ? between_constants(x, padded, axis, own, values.empty() ? zeros : entry_for(values, axis))
                 : with_own_elements(std::move(padded), axis, own, mode);
  }
  return whole.finish(Array(std::move(padded)));
}

}  // namespace isobit
