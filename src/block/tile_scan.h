#pragma once

#include "block/scratch.h"
#include "block/tile.h"

// The tree order's prefixes along an axis of a tile; see scan.h.
namespace isobit::block {

Tile scan(Group& group, const Tile& tile, int axis, const Combine& combine);

/// One level on a CPU, along the middle axis of a row-major (outer, count, inner) block of `size` elements. Runs of
/// `half` are done, and become twice as long.
void extend_prefixes(ir::Builder& builder, const Scratch& block, const Combine& combine, int64_t size, int64_t half,
                     int64_t inner, int lanes);

}  // namespace isobit::block
