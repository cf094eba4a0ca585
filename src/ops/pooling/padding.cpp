#include <algorithm>

#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/resampling.h"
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

/// The input's place that each of the result's takes its element from.
Array padding_sources(const PaddedAxis& axis, PadMode mode, const Array& x) {
  const Array places = pooling::indices_below(axis.end - axis.begin, x) + axis.begin;
  if (mode == PadMode::replicate) return clip(places, 0, axis.size - 1);
  if (mode == PadMode::reflect) return axis.size - 1 - abs(axis.size - 1 - abs(places));
  return where(places < 0, places + axis.kept(), where(places >= axis.size, places - axis.kept(), places));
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

/// An array of `shape` that has the values in a box, and `rest` elsewhere.
Array set_in_box(const Shape& shape, const Array& rest, const std::vector<Index>& box, const Array& values) {
  if (values.shape() == shape) return values;
  const Array all = broadcast_to(rest, shape);
  return values.size() == 0 ? all : all.at(box).set(values);
}

template <class Each>
std::vector<Each> in_order(const std::vector<Each>& list, const Axes& order) {
  std::vector<Each> result;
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
  const Array stored = permute_dims(x, order);
  const auto changes = [](const PaddedAxis& axis) { return axis.begin != 0 || axis.end != axis.size; };
  const auto first = std::ranges::find_if(axes, changes);
  if (first == axes.end()) return x;
  if (mode == PadMode::constant || layout::element_count(shape) == 0) {
    const PaddedPart kept = padded_part(axes, Shape(axes.size(), 1), mode);
    const Array rest = full({}, value, {x.dtype(), x.device()});
    return call.finish(
        permute_dims(set_in_box(shape, rest, kept.of_result, stored[kept.of_input]), pooling::undone(order)));
  }
  std::vector<Array> sources;
  for (auto axis = first; std::any_of(axis, axes.end(), changes); ++axis)
    sources.push_back(padding_sources(*axis, mode, x));
  const Array padded = pooling::take_each(stored, static_cast<int>(first - axes.begin()), sources);
  return call.finish(permute_dims(padded, pooling::undone(order)));
}

Array pad_backward(const Array& gradient, const PadWidths& widths, PadMode mode) {
  const std::vector<PaddedAxis> axes = padded_axes("pad_backward", gradient.shape(), true, widths, mode);
  Shape shape;
  Shape side_counts;
  for (const PaddedAxis& axis : axes) {
    shape.push_back(axis.size);
    side_counts.push_back(mode != PadMode::constant && (axis.begin < 0 || axis.end > axis.size) ? 3 : 1);
  }
  ops::check_shape("pad_backward", shape);
  require<TypeError>(is_inexact(gradient.dtype()), "pad_backward: a gradient of {} is no float; cast it with astype",
                     gradient.dtype());
  const ops::OneCall call;
  const Axes order = pooling::memory_order(gradient.ndim(), pooling::is_channels_last(gradient));
  const int64_t parts = gradient.size() > 0 ? layout::element_count(side_counts) : 0;
  const Array wide = parts > 1 ? ops::accumulated(gradient, gradient.dtype()) : gradient;
  const PaddedPart kept = padded_part(axes, Shape(axes.size(), 1), mode);
  const Array inner = permute_dims(wide[kept.of_result], order);
  Array sums = set_in_box(layout::permuted(shape, order), zeros({}, {wide.dtype(), wide.device()}),
                          in_order(kept.of_input, order), parts > 1 ? 0 + inner : inner);
  for (int64_t number = 0; number < parts; ++number) {
    Shape sides = layout::unravel(number, side_counts);
    for (int axis = 0; axis < length(sides); ++axis) sides[axis] += side_counts[axis] == 1 ? 1 : 0;
    const PaddedPart part = padded_part(axes, sides, mode);
    if (part.is_empty || part.outside.empty()) continue;
    Array terms = wide[part.of_result];
    if (mode == PadMode::reflect) terms = flip(terms, part.outside);
    if (mode == PadMode::replicate) terms = sum(terms, part.outside, {.keepdims = true});
    sums = sums.at(in_order(part.of_input, order)).add(permute_dims(terms, order));
  }
  return call.finish(permute_dims(astype(sums, gradient.dtype()), pooling::undone(order)));
}

}  // namespace isobit::nn
