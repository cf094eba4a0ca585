#pragma once

#include <optional>

#include "layout/placement.h"

namespace isobit::layout {

/// The placement of `extract_slice`'s result: `named`, or else the source's, less the registers that reach outside.
/// Throws a ValueError that names the rule, unless each thread already holds its part of the slice.
Placement slice_placement(const Placement& source, const Shape& offsets, const Shape& shape,
                          const std::optional<Placement>& named);

/// For each register of the slice, the source's registers that it comes from. There is more than one only where the
/// offset carries into bits that a swizzle mixes with the thread's.
std::vector<std::vector<int>> slice_sources(const Placement& source, const Shape& offsets, const Placement& slice);

/// The same vectors as positions in a shape of the same rank, which holds them.
Placement within(const Placement& placement, const Shape& shape);

/// Of `count` such tiles side by side along an axis. The registers of each follow those of the one before.
Placement concat_placement(const Placement& part, int axis, int count);

}  // namespace isobit::layout
