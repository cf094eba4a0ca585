#pragma once

// Keeps the elements where a mask is true: one Op counts them by tile, and a second moves them.

#include <span>

#include "ops/kernel_builder.h"

namespace isobit::ops {

int64_t mask_tiles(int64_t mask_size, const Target& target);

/// Its operand is the mask. It gives, for each tile, how many elements are kept up to the tile's end.
struct CountMask {
  void operator()(Plan& plan, std::span<const Tensor> operands, std::span<const Tensor> results) const;
};

/// Its operands are the mask, those counts, and elements of up to 8 bytes. With no elements, it keeps their positions.
struct MoveMasked {
  void operator()(Plan& plan, std::span<const Tensor> operands, std::span<const Tensor> results) const;
};

}  // namespace isobit::ops
