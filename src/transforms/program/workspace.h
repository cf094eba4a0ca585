#pragma once

#include <span>
#include <vector>

#include "runtime/replay/tape.h"

namespace isobit::transforms {

/// One buffer that holds a tape's temporaries. Two of them share bytes only if no launch lies in both their lifetimes.
struct Workspace {
  int64_t bytes = 0;
  /// By slot. It is -1 for a slot that is no temporary, or that no launch uses.
  std::vector<int64_t> offsets{};
};

/// Every slot is a temporary but the constants and the `outer_slots`.
Workspace plan_workspace(const runtime::Tape& tape, std::span<const int> outer_slots);

}  // namespace isobit::transforms
