#pragma once

#include <algorithm>

#include "base/dtypes.h"

namespace isobit::lang {

using Wide = __int128;

/// The divisor is positive.
constexpr Wide floor_divide(Wide a, Wide b) { return a / b - (a % b < 0 ? 1 : 0); }

/// The least and the greatest value of an integer. It is empty for a value that is never computed.
struct Interval {
  Wide low;
  Wide high;

  /// The bounds of a uint64 or a float say nothing.
  static Interval of(DType dtype) {
    if (dtype == bool_) return {0, 1};
    if (!is_tracked(dtype)) dtype = int64;
    return {-static_cast<Wide>(lowest_bits(dtype)), highest_bits(dtype)};
  }
  static bool is_tracked(DType dtype) { return !is_inexact(dtype) && dtype != uint64; }
  static Interval spanning(std::initializer_list<Wide> ends) { return {std::min(ends), std::max(ends)}; }

  bool is_empty() const { return low > high; }
  bool is_point() const { return low == high; }
  bool within(Interval other) const { return is_empty() || (low >= other.low && high <= other.high); }
  Interval operator&(Interval other) const { return {std::max(low, other.low), std::min(high, other.high)}; }
  Interval operator|(Interval other) const {
    return is_empty() ? other : other.is_empty() ? *this : spanning({low, high, other.low, other.high});
  }
};

}  // namespace isobit::lang
