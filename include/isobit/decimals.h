#pragma once

#include <cstdint>

#include "isobit/array.h"

namespace isobit {

/// round(x * 10^decimals) / 10^decimals, or for negative `decimals` round(x / 10^-decimals) * 10^-decimals.
/// Integers are rounded exactly.
Array round(const Array& x, std::int64_t decimals);

}  // namespace isobit
