#pragma once

#include "lang/call/journal.h"

namespace isobit::ops {

/// Makes the launches of one run of a phase that is not expanded, as one Op each. `counts` are those of its loop.
void launch_phase(KernelCall& call, Journal& journal, const Scope& scope, const lang::Phase& phase, const Shape& counts,
                  const Schedule& schedule);

}  // namespace isobit::ops
