#pragma once

#include "lang/analyze/counters.h"

namespace isobit::lang {

/// Finds the arrays in which a loop touches only the slots that it takes from a counter. Each change of the counter
/// must add 1. `visits` has a number for each access to the counter, which is equal for those of one visit.
std::vector<Counter::Slots> find_slots(const Program& program, Id loop, const Counter& counter,
                                       std::span<const int> visits);

}  // namespace isobit::lang
