#include "lang/analyze/inner_loops.h"

#include <array>

#include "lang/analyze/estimate.h"

namespace isobit::lang {
namespace {

constexpr double most_unrolled_trips = 9;
constexpr double most_unrolled_cost = 2000;

/// The instructions of a loop that is written out, or nothing if it cannot be.
std::optional<double> unrolled_cost(const Program& program, Id loop) {
  const std::optional<double> trips = literal_trips(program, loop);
  if (!trips || *trips > most_unrolled_trips) return std::nullopt;
  double each = 0;
  for (Id id = loop + 1; id < program[loop].end; ++id) {
    const Statement& statement = program[id];
    if (statement.is_jump() || statement.is_tile()) return std::nullopt;
    each += std::max(cost_of(statement), statement.is_host || statement.kind == Kind::nothing ? 0 : 1);
    if (!statement.is_loop()) continue;
    const std::optional<double> inner = unrolled_cost(program, id);
    if (!inner) return std::nullopt;
    each += *inner;
    id = statement.end - 1;
  }
  return *trips * each;
}

}  // namespace

std::optional<int64_t> literal_count(const Program& program, Id loop, int axis) {
  std::array<int64_t, 3> bounds{};
  for (int i = 0; i < 3; ++i) {
    const Statement& bound = program[program[loop + 1 + axis].operands[i]];
    if (bound.kind != Kind::number) return std::nullopt;
    bounds[i] = static_cast<int64_t>(encode("range", bound.number, int64));
    if (bounds[i] != static_cast<std::int32_t>(bounds[i])) return std::nullopt;
  }
  const auto [start, stop, step] = bounds;
  return ceil_div(std::max<int64_t>(step > 0 ? stop - start : start - stop, 0), std::abs(step));
}

std::optional<double> literal_trips(const Program& program, Id loop) {
  if (program[loop].operands.empty()) return std::nullopt;
  double trips = 1;
  for (int axis = 0; axis < length(program[loop].operands); ++axis) {
    const std::optional<int64_t> count = literal_count(program, loop, axis);
    if (!count) return std::nullopt;
    trips *= static_cast<double>(*count);
  }
  return trips;
}

bool is_unrolled(const Program& program, Id loop) {
  const std::optional<double> cost = unrolled_cost(program, loop);
  return cost && *cost > 0 && *cost <= most_unrolled_cost;
}

bool is_invariant(const Program& program, const Phase& phase, std::span<const Note> notes, Id load, Id loop) {
  const Statement& statement = program[load];
  // A `while` loop may be waiting for another thread to store to shared memory.
  for (Id around = program.loop_of(load); around >= loop; around = program.loop_of(around)) {
    if (program[around].operands.empty()) return false;
  }
  const auto is_outside = [&](Id index) { return index < loop || program[index].is_host; };
  const auto changes_it = [&](const Statement& other) { return other.changes_array() && other.slot == statement.slot; };
  return notes[load].is_always_inside && std::ranges::all_of(statement.operands, is_outside) &&
         std::ranges::none_of(statements_of(program, phase), changes_it);
}

}  // namespace isobit::lang
