#pragma once

#include <functional>

#include "base/integers.h"

namespace isobit::driver {

/// Calls `work(first, last)` on ranges that cover [0, count), on the caller and up to `threads - 1` other cores.
/// Rethrows the first exception. Works in the child of a fork.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t, int64_t)>& work);

}  // namespace isobit::driver
