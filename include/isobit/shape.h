#pragma once

#include <cstdint>

#include "isobit/small_vector.h"

namespace isobit {

using Shape = SmallVector<std::int64_t>;

/// The distance between neighbours along each axis, in elements.
using Strides = SmallVector<std::int64_t>;

/// Axis numbers; negative ones count from the last axis.
using Axes = SmallVector<std::int64_t>;

inline constexpr int max_rank = 32;
inline constexpr std::int64_t max_elements = std::int64_t{1} << 56;

}  // namespace isobit
