#include "lang/analyze/tile_indices.h"

#include <optional>

namespace isobit::lang {
namespace {

using Step = std::optional<Int128>;

/// The axis of a view's source that `axis` follows, or -1.
int followed_axis(const Statement& view, int axis) { return axis < 0 ? -1 : static_cast<int>(view.integers[axis]); }

/// What a value gains from one element to the next along an axis, if that is known and the same everywhere.
Step step_along(const CallFacts& call, Id id, int axis, int depth = 8) {
  // Small steps cannot wrap around and meet.
  constexpr Int128 longest = Int128{1} << 32;
  const Statement& statement = call.program[id];
  if (!statement.is_tile() || axis < 0 || statement.shape()[axis] == 1) return 0;
  if (statement.kind == Kind::iota) return statement.axis == axis ? 1 : 0;
  const std::vector<Id>& operands = statement.operands;
  if (depth == 0) return std::nullopt;
  if (statement.kind == Kind::view) return step_along(call, operands[0], followed_axis(statement, axis), depth - 1);
  if (statement.kind != Kind::apply) return std::nullopt;

  std::vector<Int128> steps;
  for (const Id operand : operands) {
    const Step step = step_along(call, operand, axis, depth - 1);
    if (!step) return std::nullopt;
    steps.push_back(*step);
  }
  if (std::ranges::count(steps, 0) == length(steps)) return 0;
  if (statement.is("less") || statement.is("greater_equal")) {
    // An aligned run lies wholly on one side of an aligned bound.
    const int aligned = std::min(twos(call, operands[0], axis), twos(call, operands[1], axis));
    return steps[0] == 1 && steps[1] == 0 && aligned >= floor_log2(statement.shape()[axis]) ? Step(0) : std::nullopt;
  }
  if (statement.dtype != int64) return std::nullopt;
  if (statement.is("add")) return steps[0] + steps[1];
  if (statement.is("subtract")) return steps[0] - steps[1];
  const int known = call.program[operands[0]].is_host ? 0 : 1;
  if (!statement.is("multiply") || !call.program[operands[known]].is_host) return std::nullopt;
  const Int128 step = steps[1 - known] * call.host.integer(operands[known]);
  return step < longest && step > -longest ? Step(step) : std::nullopt;
}

/// The tile's axes, as bits, along which any two elements are told apart by this index alone.
unsigned axes_told_by(const CallFacts& call, Id index, const Shape& shape) {
  std::vector<std::pair<Int128, int>> steps;
  for (int axis = 0; axis < length(shape); ++axis) {
    const Step step = step_along(call, index, axis);
    if (!step) return 0;
    if (*step != 0) steps.emplace_back(std::max(*step, -*step), axis);
  }
  std::ranges::sort(steps);
  Int128 reach = 0;
  unsigned told = 0;
  for (const auto& [step, axis] : steps) {
    if (step <= reach) return 0;
    reach += step * (shape[axis] - 1);
    told |= 1U << axis;
  }
  return told;
}

}  // namespace

int twos(const CallFacts& call, Id id, int axis, int depth) {
  constexpr int of_zero = 64;
  const Statement& statement = call.program[id];
  if (statement.is_host) return std::countr_zero(call.host.get(id)[0]);
  if (depth == 0) return 0;
  if (statement.kind == Kind::iota)
    return statement.axis == axis || statement.shape()[statement.axis] == 1 ? of_zero : 0;
  if (statement.kind == Kind::view) return twos(call, statement.operands[0], followed_axis(statement, axis), depth - 1);
  const auto of = [&](int position) { return twos(call, statement.operands[position], axis, depth - 1); };
  if (statement.kind == Kind::index) return std::min(of(0), of(2));
  if (statement.is("multiply")) return of(0) + of(1);
  const bool keeps =
      statement.is("add") || statement.is("subtract") || statement.is("minimum") || statement.is("maximum");
  return keeps ? std::min(of(0), of(1)) : 0;
}

bool has_runs(const CallFacts& call, const Statement& access) {
  const std::span<const Id> indices = call.program.indices(access);
  for (int axis = 0; axis < length(indices); ++axis) {
    if (step_along(call, indices[axis], length(access.shape()) - 1) != (axis == length(indices) - 1 ? 1 : 0))
      return false;
  }
  return true;
}

int64_t whole_row_width(const CallFacts& call, const Statement& access) {
  const std::span<const Id> indices = call.program.indices(access);
  const Id mask = call.program.mask(access);
  const int last = length(access.shape()) - 1;
  const int64_t width = access.shape().back();
  const bool is_whole = has_runs(call, access) && call.views[access.slot].shape.back() % width == 0 &&
                        twos(call, indices.back(), last) >= floor_log2(width) &&
                        (mask == none || step_along(call, mask, last) == 0);
  return is_whole ? width : 1;
}

int count_distinct_axes(const CallFacts& call, const Statement& access) {
  const Shape& shape = access.shape();
  unsigned told = 0;
  for (const Id index : call.program.indices(access)) told |= axes_told_by(call, index, shape);
  int axis = length(shape);
  while (axis > 0 && (shape[axis - 1] == 1 || (told >> (axis - 1) & 1) != 0)) --axis;
  return length(shape) - axis;
}

}  // namespace isobit::lang
