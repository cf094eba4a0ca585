#pragma once

#include <optional>

#include "fusion/job.h"

// Keeps the elements where a contiguous mask is true: one pass counts them by tile, and a second moves them.
namespace isobit::fusion {

/// The mask has `size` elements.
int64_t mask_tiles(int64_t size, const Target& target);
/// Buffers: mask; an int64 count for each tile.
Job count_kept(int64_t size, const Target& target);
/// Buffers: mask, the counts' running sums, elements of up to 8 bytes; those kept. With no elements, their positions.
Job move_kept(std::optional<DType> elements, int64_t size, const Target& target);

}  // namespace isobit::fusion
