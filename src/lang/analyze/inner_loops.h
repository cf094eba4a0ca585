#pragma once

#include <optional>

#include "lang/analyze/ranges.h"

// What a lowering may do to the loops inside a phase, beyond what the device's compiler can see for itself.
namespace isobit::lang {

/// The count along one axis of a loop, if its bounds are small literals.
std::optional<int64_t> literal_count(const Program& program, Id loop, int axis);
/// The product of those counts.
std::optional<double> literal_trips(const Program& program, Id loop);

/// Whether a serial loop is short enough to be written out, with all the loops inside it.
bool is_unrolled(const Program& program, Id loop);

/// Whether a load gives one value throughout an inner loop, and is safe before that loop even if it never runs.
bool is_invariant(const Program& program, const Phase& phase, std::span<const Note> notes, Id load, Id loop);
inline bool is_invariant(const Program& program, const Phase& phase, std::span<const Note> notes, Id load) {
  const Id loop = program.loop_of(load);
  return loop > phase.first && is_invariant(program, phase, notes, load, loop);
}

}  // namespace isobit::lang
