#pragma once

#include <span>

#include "base/integers.h"

namespace isobit::mma {

/// Describes an array of 16-bit elements to the hardware that copies boxes of it into a Panel. The axes are listed from
/// the contiguous one outward. A box has 64 elements along the first, `lines` along the second, and one along the rest.
struct TensorMap {
  static constexpr int most_rank = 5;

  /// The number of the kernel's global memory.
  int memory;
  int rank;
  int lines;
  /// From this one on, the launch's arguments are the offset, the sizes and the strides, in elements. The offset, and
  /// each stride but the first, is a multiple of 16 bytes.
  int first_argument;

  uint64_t offset(std::span<const uint64_t> arguments) const { return arguments[first_argument]; }
  std::span<const uint64_t> sizes(std::span<const uint64_t> arguments) const {
    return arguments.subspan(first_argument + 1, rank);
  }
  std::span<const uint64_t> strides(std::span<const uint64_t> arguments) const {
    return arguments.subspan(first_argument + 1 + rank, rank);
  }
};

}  // namespace isobit::mma
