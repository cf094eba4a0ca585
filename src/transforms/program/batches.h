#pragma once

#include <span>

#include "runtime/replay/tape.h"

namespace isobit::transforms {

/// Joins short launches of one elementwise kernel that do not depend on each other, as an optimizer's for its
/// parameters are. It looks from launch `first` on, at those that write only `outer_slots`, since a temporary that is
/// written earlier takes more memory. The tape is dry and running, and the caller holds the device's lock.
void batch_launches(runtime::Tape& tape, int first, std::span<const int> outer_slots);

}  // namespace isobit::transforms
