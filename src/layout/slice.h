#pragma once

#include <optional>

#include "layout/placement.h"

namespace isobit::layout {

/// The placement of `extract_slice`'s result: `named`, or else the source's without the registers that reach outside.
/// Unless each thread already holds its part of the slice, it throws a ValueError that names the broken rule.
Placement slice_placement(const Placement& source, const Shape& offsets, const Shape& shape,
                          const std::optional<Placement>& named);

/// For each register of the slice, the source's registers that it comes from. There is more than one only where the
/// offset carries into bits that a swizzle mixes with the thread's.
std::vector<std::vector<int>> slice_sources(const Placement& source, const Shape& offsets, const Placement& slice);

/// Expresses the same vectors as positions in another shape, which has the same rank and is large enough for them.
Placement within(const Placement& placement, const Shape& shape);

/// The placement of `count` tiles side by side along an axis. Each tile's registers follow those of the one before.
Placement concat_placement(const Placement& part, int axis, int count);

}  // namespace isobit::layout
