#pragma once

#include "lang/program.h"

// Rewrites that keep a program's meaning and the numbers of its statements.
namespace isobit::lang {

/// Clears the values in [first, last) that no statement uses, but for those to keep. A load that nothing
/// uses would otherwise keep iterations from being independent.
void remove_unused(Program& program, Id first, Id last, std::span<const Id> kept);

/// Turns `a[i] = a[i] + v`, and the same with -, max and min, into an update, which a parallel loop can log.
void find_updates(Program& program, Id first, Id last);

}  // namespace isobit::lang
