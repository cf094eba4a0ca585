#pragma once

#include <span>

#include "runtime/replay/tape.h"

namespace isobit::transforms {

/// Drops each launch from `first` on that only makes small temporaries again, as every layer of a model does for the
/// positions of its attention. Every slot is a temporary but the constants and the `outer_slots`.
void drop_repeated_launches(runtime::Tape& tape, int first, std::span<const int> outer_slots);

}  // namespace isobit::transforms
