#pragma once

#include <map>

#include "isobit/array.h"

namespace isobit::conformance {

/// Makes inputs of one dtype on the host, from fixed seeds. Each `number` gives different values.
struct Operands {
  Device device;
  DType dtype;
  /// How many times `varied` repeats itself.
  int repeats = 1;
  /// The results of `varied` are kept, since cases that get the same arrays can share kernels.
  mutable std::map<int, Array> made{};

  /// Has pairs of edge values, random bits and values of ordinary sizes. For a 16-bit float, it has every value. The
  /// length is odd, so each repeat falls on other lanes of a vector.
  Array varied(int number) const;
  /// The length of one repeat.
  std::int64_t varied_size() const;
  /// Has one short row of edge values, and many of ordinary values.
  Array rows() const;
  /// Has small integers, or floats from -4 to 4, from which no case computes a subnormal.
  Array tame(const Shape& shape, int number = 0) const;
  /// Has int64 values below `bound`. A skewed draw favours 0.
  Array indices(const Shape& shape, std::int64_t bound, bool is_skewed = false) const;
};

}  // namespace isobit::conformance
