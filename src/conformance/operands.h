#pragma once

#include <map>

#include "isobit/array.h"

namespace isobit::conformance {

/// The golden suite's inputs, of one dtype. They are made on the host, from fixed words. Each `number` gives others.
struct Operands {
  Device device;
  DType dtype;
  /// How many times `varied` repeats itself.
  int repeats = 1;
  /// Cases that get the same arrays can share kernels.
  mutable std::map<int, Array> made{};

  /// Pairs of edge values, any bits, and values of ordinary sizes; of 16-bit floats, every value. The length is odd, so
  /// each repeat meets other lanes of a vector.
  Array varied(int number) const;
  /// The length of one repeat.
  std::int64_t varied_size() const;
  /// Short rows: one of edge values, and the others ordinary.
  Array rows() const;
  /// Floats from -4 to 4, of which the suite makes no subnormal; or small integers.
  Array tame(const Shape& shape, int number = 0) const;
  /// int64 below `bound`. A skewed draw favours 0.
  Array indices(const Shape& shape, std::int64_t bound, bool is_skewed = false) const;
};

}  // namespace isobit::conformance
