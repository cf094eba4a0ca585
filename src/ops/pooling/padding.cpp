#include <algorithm>

#include "graph/record.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/resampling.h"
#include "ops/indexing/selection.h"
#include "ops/pooling/windows.h"
#include "ops/reduce/reducing.h"

namespace isobit::nn {
namespace {

namespace pooling = ops::pooling;

/// One axis. The result has the places from `begin` to below `end`, where the input's are from 0 to below `size`.
struct PaddedAxis {
  int64_t size;
  int64_t begin;
  int64_t end;

  /// The input's places that the result keeps.
  int64_t kept_begin() const { return std::clamp<int64_t>(begin, 0, size); }
  int64_t kept_end() const { return std::clamp(end, kept_begin(), size); }
  int64_t kept() const { return kept_end() - kept_begin(); }
  bool adds() const { return begin < 0 || end > size; }
};

void check_padded_axis(std::string_view op, const PaddedAxis& axis, PadMode mode) {
  const int64_t before = -axis.begin;
  const int64_t after = axis.end - axis.size;
  const int64_t most = std::max(before, after);
  require(axis.size >= 0 && axis.end >= axis.begin,
          "{}: the widths ({}, {}) do not fit an axis of {} elements before padding and {} after; change them", op,
          before, after, axis.size, axis.end - axis.begin);
  if (most <= 0 || mode == PadMode::constant) return;
  require(axis.size > 0, "{}: an empty axis has nothing to repeat; pad it with a constant", op);
  require(mode != PadMode::reflect || most < axis.size,
          "{}: cannot reflect {} elements of an axis of {}; give widths below its size", op, most, axis.size);
  require(mode != PadMode::circular || most <= axis.kept(),
          "{}: cannot wrap {} elements of an axis that keeps {}; give widths of at most that", op, most, axis.kept());
}

/// An entry for every axis. `shape` is the result's if `is_padded`, and otherwise the input's.
std::vector<PaddedAxis> padded_axes(std::string_view op, const Shape& shape, bool is_padded, PadWidths widths,
                                    PadMode mode) {
  require(length(widths) <= length(shape), "{}: there are {} pairs of widths for the shape {}; give one for each axis",
          op, widths.size(), shape);
  widths.insert(widths.begin(), shape.size() - widths.size(), {0, 0});
  std::vector<PaddedAxis> axes;
  for (const auto& [before, after] : widths) {
    require(std::max(before, after) <= max_elements && std::min(before, after) >= -max_elements,
            "{}: the widths ({}, {}) are past the limit of 2^56 elements", op, before, after);
    const int64_t size = shape[length(axes)] - (is_padded ? before + after : 0);
    check_padded_axis(op, axes.emplace_back(PaddedAxis{size, -before, size + after}), mode);
  }
  return axes;
}

/// A box of the result that lies before, within or after the input along each axis, and the box that it comes from.
struct PaddedPart {
  std::vector<Index> of_result{};
  std::vector<Index> of_input{};
  /// The axes along which it lies outside the input.
  Axes outside{};
  bool is_empty = false;
};

/// `sides` has 0, 1 or 2 for each axis.
PaddedPart padded_part(const std::vector<PaddedAxis>& axes, const Shape& sides, PadMode mode) {
  PaddedPart part;
  for (int i = 0; i < length(axes); ++i) {
    const PaddedAxis& axis = axes[i];
    const int64_t low = sides[i] == 0 ? axis.begin : std::max(axis.begin, sides[i] == 1 ? 0 : axis.size);
    const int64_t high = std::max(low, sides[i] == 2 ? axis.end : std::min(axis.end, sides[i] == 1 ? axis.size : 0));
    const int64_t edge = sides[i] == 0 ? 0 : axis.size - 1;
    const int64_t shift = sides[i] == 0 ? axis.kept() : -axis.kept();
    part.is_empty = part.is_empty || low == high;
    part.of_result.emplace_back(Slice{low - axis.begin, high - axis.begin});
    part.of_input.emplace_back(sides[i] == 1               ? Slice{low, high}
                               : mode == PadMode::reflect  ? Slice{2 * edge - high + 1, 2 * edge - low + 1}
                               : mode == PadMode::circular ? Slice{low + shift, high + shift}
                                                           : Slice{edge, edge + 1});
    if (sides[i] != 1) part.outside.push_back(i);
  }
  return part;
}

/// The parts that have elements, in row-major order.
std::vector<PaddedPart> padded_parts(const std::vector<PaddedAxis>& axes, PadMode mode) {
  Shape counts;
  for (const PaddedAxis& axis : axes) {
    if (axis.begin == axis.end) return {};
    counts.push_back(axis.adds() ? 3 : 1);
  }
  std::vector<PaddedPart> parts;
  for (int64_t number = 0; number < layout::element_count(counts); ++number) {
    Shape sides = layout::unravel(number, counts);
    for (int axis = 0; axis < length(sides); ++axis) sides[axis] += counts[axis] == 1 ? 1 : 0;
    if (PaddedPart part = padded_part(axes, sides, mode); !part.is_empty) parts.push_back(std::move(part));
  }
  return parts;
}

/// Wrapping goes round what is kept. A reflection may also show elements that the other side removes.
Array padded_and_cut(const Array& x, const std::vector<PaddedAxis>& axes, PadMode mode, Scalar value) {
  const bool cuts_first = mode == PadMode::circular;
  std::vector<Index> first_cut;
  std::vector<Margins> widths;
  std::vector<Index> last_cut;
  for (const PaddedAxis& axis : axes) {
    const Margins own{std::max<int64_t>(-axis.begin, 0), std::max<int64_t>(axis.end - axis.size, 0)};
    const int64_t start = cuts_first ? 0 : axis.begin + own.before;
    first_cut.emplace_back(cuts_first ? Slice{axis.kept_begin(), axis.kept_end()} : Slice{});
    widths.push_back(own);
    last_cut.emplace_back(Slice{start, start + axis.end - axis.begin});
  }
  const Padding padding = cuts_first ? Padding::wrap : mode == PadMode::reflect ? Padding::reflect : Padding::edge;
  const Array padded = mode == PadMode::constant ? isobit::pad(x, widths, Padding::constant, {{value}})
                                                 : isobit::pad(x[first_cut], widths, padding);
  const Array cut = padded[last_cut];
  return graph::is_whole(cut.impl()) ? cut : Array(graph::row_major_copy(cut.impl()));
}

/// An array of `shape` that has the values in a box, and `rest` elsewhere.
Array set_in_box(const Shape& shape, const Array& rest, const std::vector<Index>& box, const Array& values) {
  if (values.shape() == shape) return values;
  const Array all = broadcast_to(rest, shape);
  return values.size() == 0 ? all : all.at(box).set(values);
}

template <class Each>
std::vector<Each> in_order(const std::vector<Each>& list, const Axes& order) {
  std::vector<Each> result;
  result.reserve(order.size());
  for (const int64_t axis : order) result.push_back(list[axis]);
  return result;
}

}  // namespace

Array pad(const Array& x, const PadWidths& widths, PadMode mode, Scalar value) {
  const Axes order = pooling::memory_order(x.ndim(), pooling::is_channels_last(x));
  const std::vector<PaddedAxis> axes = in_order(padded_axes("pad", x.shape(), false, widths, mode), order);
  Shape shape;
  for (const PaddedAxis& axis : axes) shape.push_back(axis.end - axis.begin);
  ops::check_shape("pad", shape);
  const ops::OneCall call;
  const Array padded = layout::element_count(shape) > 0 ? padded_and_cut(permute_dims(x, order), axes, mode, value)
                                                        : zeros(shape, {x.dtype(), x.device()});
  return call.finish(permute_dims(padded, pooling::undone(order)));
}

Array pad_backward(const Array& gradient, const PadWidths& widths, PadMode mode) {
  const std::vector<PaddedAxis> axes = padded_axes("pad_backward", gradient.shape(), true, widths, mode);
  Shape shape;
  for (const PaddedAxis& axis : axes) shape.push_back(axis.size);
  ops::check_shape("pad_backward", shape);
  require<TypeError>(is_inexact(gradient.dtype()), "pad_backward: a gradient of {} is no float; cast it with astype",
                     gradient.dtype());
  const ops::OneCall call;
  const Axes order = pooling::memory_order(gradient.ndim(), pooling::is_channels_last(gradient));
  const bool adds = mode != PadMode::constant && std::ranges::any_of(axes, &PaddedAxis::adds);
  const Array wide = adds ? ops::accumulated(gradient, gradient.dtype()) : gradient;
  const PaddedPart kept = padded_part(axes, Shape(axes.size(), 1), mode);
  const Array inner = permute_dims(wide[kept.of_result], order);
  Array sums = set_in_box(layout::permuted(shape, order), zeros({}, {wide.dtype(), wide.device()}),
                          in_order(kept.of_input, order), adds ? 0 + inner : inner);
  for (const PaddedPart& part : adds ? padded_parts(axes, mode) : std::vector<PaddedPart>()) {
    if (part.outside.empty()) continue;
    Array terms = wide[part.of_result];
    if (mode == PadMode::reflect) terms = flip(terms, part.outside);
    if (mode == PadMode::replicate) terms = sum(terms, part.outside, {.keepdims = true});
    sums = sums.at(in_order(part.of_input, order)).add(permute_dims(terms, order));
  }
  return call.finish(permute_dims(astype(sums, gradient.dtype()), pooling::undone(order)));
}

}  // namespace isobit::nn
