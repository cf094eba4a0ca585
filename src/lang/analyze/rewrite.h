#pragma once

#include "lang/program.h"

// Rewrites that keep a program's meaning and the numbers of its statements.
namespace isobit::lang {

/// Clears the values from `first` on that no statement uses, except those in `kept`. An unused load would otherwise
/// keep iterations from being independent.
void remove_unused(Program& program, Id first, std::span<const Id> kept = {});

/// Turns `a[i] = a[i] + v`, and the same with -, max and min, into an update, which a parallel loop can log.
void find_updates(Program& program, Id first, Id last);

/// The loop or the branch that a phase consists of, or none.
Id region_of(const Program& program, const Phase& phase);

/// A phase that cannot run in parallel may hold loops that can. This cuts it into phases of its own, which the host
/// launches in order: once, or for each iteration of its loop, or if its condition holds. In the result:
/// - The loop's indices, and what follows from them, are the host's.
/// - The loops directly inside become parallel ones, unless they break.
/// - Variables and leaves outlive a launch, so each becomes a new array of no axes. A reduction into one is then an
///   update, which keeps the order of a serial loop.
Program expand(const Program& program, const Phase& phase);

}  // namespace isobit::lang
