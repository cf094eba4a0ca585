#pragma once

#include "lang/analyze/role.h"

// A thread may run several iterations of a parallel loop at once, one in each lane of its vectors.
namespace isobit::lang {

/// For a value, whether its lanes may differ. For a loop or a branch, whether they may diverge in it. On a CPU the
/// lanes differ only along the loop's last axis.
std::vector<bool> find_varying(const Program& program, Id loop, const Role& role, bool along_every_axis);

/// Whether a CPU is likely to run a phase's loop sooner in vectors of `lanes` than one iteration at a time. It is not
/// where most of the work is to fetch each lane's element from a place of its own.
bool pays_to_vectorize(const Program& program, const Phase& phase, const Role& role, std::span<const Note> notes,
                       int lanes);

}  // namespace isobit::lang
