#pragma once

#include <optional>

#include "isobit/array.h"

namespace isobit::ops {

/// `bincount` of a vector whose values are known to lie below `bins`. It waits for nothing.
Array totals_of_keys(const Array& x, const std::optional<Array>& weights, int64_t bins);

}  // namespace isobit::ops
