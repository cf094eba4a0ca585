#pragma once

#include <cstdint>

namespace isobit {

/// The order in which a sum is added up. docs/reductions.md and docs/products.md define each.
enum class Ordering : std::uint8_t {
  tree,        // neighbours, level by level
  inner_tree,  // PyTorch's: that tree in blocks of 8,192, which are then folded from the left; for real floats
  hopper,      // that of NVIDIA Hopper's tensor cores; for matrix products of 16-bit floats
  ampere,      // that of NVIDIA Ampere's and Ada's tensor cores; for the same
};

}  // namespace isobit
