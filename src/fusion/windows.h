#pragma once

#include <cstdint>
#include <cstdlib>

#include "layout/view.h"

namespace isobit::fusion {

/// One spatial axis of a convolution. Tap t of position p lies at start + p · step + t · dilation.
struct WindowAxis {
  /// The array's size and stride. A tap outside it is a zero.
  int64_t size;
  int64_t stride;
  int64_t positions;
  int64_t taps;
  int64_t start;
  int64_t step;
  int64_t dilation;
};

/// Makes a matmul's left operand the matrix of an array's sliding windows, which is never stored. One of its indices
/// counts (sample, position), and the other (tap, channel). Its rows are the problem's first axis. Its port has a
/// stride of 0 along those and along k.
struct Windows {
  /// The other index is k.
  enum class Rows : std::uint8_t { positions, taps };
  /// Neither index counts further, so that each can be taken apart by multiplications.
  static constexpr int64_t most_count = (int64_t{1} << 31) - 1;

  Rows rows;
  int64_t samples;
  int64_t sample_stride;
  /// They are contiguous.
  int64_t channels;
  SmallVector<WindowAxis> axes;

  int64_t position_count() const {
    int64_t count = samples;
    for (const WindowAxis& axis : axes) count *= axis.positions;
    return count;
  }
  int64_t tap_count() const {
    int64_t count = channels;
    for (const WindowAxis& axis : axes) count *= axis.taps;
    return count;
  }
  /// A bound on the offsets of the elements, and on the coordinates of the taps.
  int64_t furthest() const {
    int64_t offset = (samples - 1) * std::abs(sample_stride) + channels;
    int64_t coordinate = 0;
    for (const WindowAxis& axis : axes) {
      offset += (axis.size - 1) * std::abs(axis.stride);
      coordinate = std::max(coordinate, axis.size + std::abs(axis.start) + axis.positions * axis.step +
                                            axis.taps * std::abs(axis.dilation));
    }
    return std::max(offset, coordinate);
  }
};

}  // namespace isobit::fusion
