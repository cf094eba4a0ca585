#include <algorithm>
#include <cstdlib>

#include "graph/evaluate.h"
#include "graph/op.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/manipulation.h"
#include "isobit/reduction.h"
#include "isobit/sharing.h"
#include "isobit/sorting.h"
#include "ops/array/one_call.h"
#include "ops/indexing/selection.h"

namespace isobit {
namespace {

using graph::Ref;
using layout::View;

using ops::flat;

Array sliced(const Array& x, int axis, const Slice& slice) {
  std::vector<Index> indices(axis, Slice{});
  indices.emplace_back(slice);
  return x[indices];
}

/// Takes the cost of computing a node's elements from `budget`, and stops once that is spent. The caller holds the
/// device's lock.
void charge_for(const graph::Node& node, int& budget) {
  // Neighbours may each need a load of their own.
  constexpr int gather_cost = 20;
  if (node.kind == graph::Node::Kind::gather) budget -= gather_cost;
  if (node.kind != graph::Node::Kind::apply) return;
  budget -= std::max(node.op->cost_in(node.dtype), 1);
  for (const Ref& operand : node.operands) {
    if (budget >= 0 && operand.node->size >= node.size) charge_for(*operand.node, budget);
  }
}

/// Choosing between two parts fuses with what follows, but computes and reads both for each element. That pays if they
/// are cheap, and alternate in runs of whole vectors that are still in the cache for their second read.
bool is_worth_choosing(const std::vector<Ref>& parts, int axis) {
  constexpr int64_t vector_elements = 8;
  constexpr int64_t longest_run_bytes = 1024;
  constexpr int most_cost = 64;
  const Shape& shape = parts[0].view.shape;
  if (parts.size() != 2 || parts[1].view.shape != shape || length(shape) == max_rank) return false;
  const int64_t run = layout::element_count({shape.begin() + axis, shape.end()});
  if (run * itemsize(parts[0].node->dtype) > longest_run_bytes) return false;
  const auto is_strided = [](const Ref& part) { return std::abs(part.view.strides.back()) > 1; };
  if (shape.back() % vector_elements != 0 || std::ranges::any_of(parts, is_strided)) return false;
  const auto held = parts[0].node->device.lock();
  // If nothing were to follow, two plain copies would be quicker.
  if (std::ranges::all_of(parts, [](const Ref& part) { return part.node->kind == graph::Node::Kind::stored; }))
    return false;
  int budget = most_cost;
  for (const Ref& part : parts) charge_for(*part.node, budget);
  return budget >= 0;
}

/// Joins two parts of one shape with an elementwise op, along a new axis of size 2.
Array join_by_choosing(const Array& first, const Array& second, int axis, const Shape& shape) {
  const ops::OneCall whole;
  Shape sides(length(shape) + 1 - axis, 1);
  sides[0] = 2;
  const Array is_first = reshape(Array(graph::positions(2, first.device().impl(), int32)), sides) == 0;
  return whole.finish(reshape(where(is_first, expand_dims(first, {axis}), expand_dims(second, {axis})), shape));
}

Array join(const char* op, const std::vector<Array>& arrays, int64_t given_axis) {
  const std::vector<Array> parts = ops::promoted(op, {arrays.begin(), arrays.end()});
  const int axis = ops::checked_axis(op, given_axis, parts[0].ndim());
  Shape shape = parts[0].shape();
  shape[axis] = 0;
  std::vector<Ref> operands;
  for (const Array& part : parts) {
    Shape others = part.shape();
    if (part.ndim() > axis) others[axis] = shape[axis];
    require(others == shape, "{}: the shapes {} and {} differ in more than the size of axis {}", op, parts[0].shape(),
            part.shape(), axis);
    shape[axis] += part.shape()[axis];
    ops::check_shape(op, shape);
    if (part.size() > 0) operands.push_back(part.impl());
  }
  if (operands.size() <= 1)
    return operands.empty() ? zeros(shape, {parts[0].dtype(), parts[0].device()}) : snapshot(Array(operands[0]));
  if (is_worth_choosing(operands, axis)) return join_by_choosing(Array(operands[0]), Array(operands[1]), axis, shape);
  return Array(graph::join(std::move(operands), axis, op));
}

/// Repeats along an axis: each element if `is_inner`, or else the whole axis.
Array repeated(const char* op, const Array& x, int axis, int64_t times, bool is_inner) {
  require(times >= 0, "{}: cannot repeat {} times", op, times);
  if (times == 1) return snapshot(x);
  View view = x.impl().view;
  const int added = axis + (is_inner ? 1 : 0);
  view.shape.insert(view.shape.begin() + added, times);
  view.strides.insert(view.strides.begin() + added, 0);
  ops::check_shape(op, view.shape);
  Shape shape = x.shape();
  shape[axis] *= times;
  return snapshot(reshape(ops::with_view(x, std::move(view)), shape));
}

Array triangle(const char* op, const Array& x, int64_t k, bool is_lower) {
  require(x.ndim() >= 2, "{}: the shape {} has fewer than 2 dimensions", op, x.shape());
  const auto indices = [&](int axis) { return arange(x.dim(axis), {int64, x.device()}); };
  const Array diagonal = indices(-1) - expand_dims(indices(-2), {1});
  return where(is_lower ? diagonal <= k : diagonal >= k, x, zeros({}, {x.dtype(), x.device()}));
}

}  // namespace

Array concat(const std::vector<Array>& arrays, std::optional<int64_t> axis) {
  if (axis) return join("concat", arrays, *axis);
  std::vector<Array> parts = arrays;
  for (Array& part : parts) part = flat(part);
  return join("concat", parts, 0);
}

Array stack(const std::vector<Array>& arrays, int64_t axis) {
  std::vector<Array> parts = arrays;
  for (Array& part : parts) {
    require(part.shape() == arrays[0].shape(), "stack: the shapes {} and {} differ; use concat, or broadcast_arrays",
            arrays[0].shape(), part.shape());
    part = expand_dims(part, {ops::checked_axis("stack", axis, part.ndim() + 1)});
  }
  return join("stack", parts, axis);
}

Array flip(const Array& x, const std::optional<Axes>& axes) {
  const uint64_t flipped = axes ? ops::checked_axes("flip", *axes, x.ndim()) : low_bits(x.ndim());
  std::vector<Index> indices;
  indices.reserve(x.ndim());
  for (int axis = 0; axis < x.ndim(); ++axis) indices.emplace_back(Slice{.step = (flipped >> axis & 1) != 0 ? -1 : 1});
  return x[indices];
}

Array roll(const Array& x, const Shape& shifts, const std::optional<Axes>& axes) {
  const int count = axes ? length(*axes) : 1;
  require(length(shifts) == count || length(shifts) == 1, "roll: the shifts {} need an axis each", shifts);
  if (!axes) return reshape(roll(flat(x), shifts, Axes{0}), x.shape());
  Ref rolled = x.impl();
  for (int i = 0; i < count; ++i) {
    const int axis = ops::checked_axis("roll", (*axes)[i], x.ndim());
    const int64_t size = x.shape()[axis];
    if (x.size() == 0) continue;
    const int64_t start = (shifts[length(shifts) == 1 ? 0 : i] % size + size) % size;
    rolled = graph::shift(std::move(rolled), {axis, start, fusion::Border::wrap}, size);
  }
  return rolled.node == x.impl().node ? snapshot(x) : Array(std::move(rolled));
}

Array repeat(const Array& x, int64_t times, std::optional<int64_t> axis) {
  if (!axis) return repeat(flat(x), times, 0);
  return repeated("repeat", x, ops::checked_axis("repeat", *axis, x.ndim()), times, true);
}

Array repeat(const Array& x, const Array& times, std::optional<int64_t> axis) {
  if (!axis) return repeat(flat(x), times, 0);
  const int along = ops::checked_axis("repeat", *axis, x.ndim());
  const int64_t size = x.shape()[along];
  require<TypeError>(is_integer(times.dtype()), "repeat: the counts are integers, not {}", times.dtype());
  require(times.ndim() <= 1 && (times.size() == 1 || times.size() == size),
          "repeat: counts of shape {} do not fit an axis of size {}; give one, or one for each element", times.shape(),
          size);
  if (size == 0) return x;
  const Array counts = broadcast_to(astype(ops::brought_to("repeat", times, x.device()), int64), {size});
  const Array ends = cumulative_sum(counts);
  // No sum can wrap around before an earlier one has passed the limit.
  const Array is_valid = all((counts >= 0) & (counts <= max_elements) & (ends <= max_elements));
  const auto total = graph::read<int64_t>(where(is_valid, ends[-1], -1).impl());
  require(total >= 0, "repeat: no count may be negative, nor their sum past the limit of 2^56");
  Shape shape = x.shape();
  shape[along] = total;
  ops::check_shape("repeat", shape);
  return ops::take_checked(x, searchsorted(ends, arange(total, {int64, x.device()}), Side::right), along);
}

Array tiled(const Array& x, const Shape& repetitions) {
  Shape shape(std::max(length(repetitions), x.ndim()), 1);
  std::ranges::copy(x.shape(), shape.end() - x.ndim());
  ops::check_shape("tile", shape);
  Array result = reshape(repetitions.empty() ? snapshot(x) : x, shape);
  const int first = length(shape) - length(repetitions);
  for (int i = 0; i < length(repetitions); ++i) result = repeated("tile", result, first + i, repetitions[i], false);
  return result;
}

Array tril(const Array& x, int64_t k) { return triangle("tril", x, k, true); }
Array triu(const Array& x, int64_t k) { return triangle("triu", x, k, false); }

Array diff(const Array& x, const DiffOptions& options) {
  require(options.n >= 0, "diff: cannot take {} differences; give 0 or more", options.n);
  const int axis = ops::checked_axis("diff", options.axis, x.ndim());
  Shape slice = x.shape();
  slice[axis] = 1;
  std::vector<Array> parts;
  for (const std::optional<Array>& part : {options.prepend, std::optional(x), options.append}) {
    if (part) parts.push_back(part->ndim() == 0 ? broadcast_to(*part, slice) : *part);
  }
  Array result = join("diff", parts, axis);
  for (int64_t taken = 0; taken < options.n && result.shape()[axis] > 0; ++taken) {
    const Array later = sliced(result, axis, {.start = 1});
    const Array earlier = sliced(result, axis, {.stop = -1});
    result = result.dtype() == bool_ ? later != earlier : later - earlier;
  }
  return result;
}

}  // namespace isobit
