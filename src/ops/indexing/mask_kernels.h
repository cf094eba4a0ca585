#pragma once

// Keeps the elements where a mask is true: one pass counts them by tile, and a second moves them. Every tensor is
// row-major from the start of its buffer.

#include "ops/kernel_builder.h"

namespace isobit::ops {

/// How both passes cut the mask.
struct MaskTiles {
  /// Of a group, which takes one tile.
  int threads;

  int64_t count(int64_t mask_size) const;
  /// Stores, for each tile, how many elements are kept up to its end.
  void plan_count(Plan& plan, const Tensor& mask, const Tensor& ends) const;
  /// The elements have up to 8 bytes. If they do not exist, their positions are kept.
  void plan_move(Plan& plan, const Tensor& mask, const Tensor& ends, const Tensor& elements, const Tensor& kept) const;
};

}  // namespace isobit::ops
