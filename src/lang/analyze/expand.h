#pragma once

#include "lang/program.h"

// A phase that cannot run in parallel may hold loops that can. To expand it is to cut it into phases of its own, which
// the host launches in order: once, or for each iteration of its loop, or if its condition holds.
namespace isobit::lang {

/// The loop or the branch that a phase consists of, or none.
Id region_of(const Program& program, const Phase& phase);

/// The same statements under the same numbers, with the phases of the expansion.
/// - The loop's indices, and what follows from them, are the host's.
/// - The loops directly inside become parallel ones, unless they break.
/// - Variables and leaves outlive a launch, so each becomes a new array of no axes. A reduction into one is then an
///   update, which keeps the order of a serial loop.
Program expand(const Program& program, const Phase& phase);

}  // namespace isobit::lang
