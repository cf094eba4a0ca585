#pragma once

#include "isobit/array.h"

namespace isobit::ops {

/// Sorts integers of one axis that differ in their low `bits` alone. `op` is the name that `explain` shows.
Array sort_low_bits(const char* op, const Array& keys, int bits);

}  // namespace isobit::ops
