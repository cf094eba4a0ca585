#pragma once

#include <algorithm>
#include <memory>
#include <mutex>

#include "base/dtypes.h"
#include "lang/analyze/host.h"
#include "layout/view.h"

namespace isobit::lang {

using Int128 = __int128;

/// The divisor is positive.
constexpr Int128 floor_divide(Int128 a, Int128 b) { return a / b - (a % b < 0 ? 1 : 0); }

/// The least and the greatest value of an integer. It is empty for a value that is never computed.
struct Interval {
  Int128 low;
  Int128 high;

  /// The range of a dtype. For a uint64 or a float it has no meaning, since those are not tracked.
  static Interval of(DType dtype) {
    if (dtype == bool_) return {0, 1};
    if (!is_tracked(dtype)) dtype = int64;
    return {-static_cast<Int128>(lowest_bits(dtype)), highest_bits(dtype)};
  }
  static bool is_tracked(DType dtype) { return !is_inexact(dtype) && dtype != uint64; }
  static Interval spanning(std::initializer_list<Int128> ends) { return {std::min(ends), std::max(ends)}; }

  bool is_empty() const { return low > high; }
  bool is_point() const { return low == high; }
  bool within(Interval other) const { return is_empty() || (low >= other.low && high <= other.high); }
  Interval operator&(Interval other) const { return {std::max(low, other.low), std::min(high, other.high)}; }
  Interval operator|(Interval other) const {
    return is_empty() ? other : other.is_empty() ? *this : spanning({low, high, other.low, other.high});
  }
};

/// See Note::checked_by.
inline constexpr int64_t index_reach = 1 << 30;

/// What one call's sizes and arguments prove about a statement. A kernel is compiled for each distinct set of notes.
struct Note {
  /// The statement gives an int64 that fits in int32.
  bool is_narrow = false;
  /// It is a check that may fail, or a stop that may be reached.
  bool is_unproven = false;
  /// It is a load whose indices are in range wherever they are computed, whatever the conditions around the load.
  bool is_always_inside = false;
  /// It is a remainder whose dividend lies within one divisor of the result.
  bool wraps_once = false;
  /// It is a tile's access in which every 16 bytes of a row start at a multiple of 16.
  bool is_aligned = false;
  /// These two are for a gather or a scatter; see tile_indices.h.
  bool has_runs = false;
  std::uint8_t distinct_axes = 0;
  /// It casts a float to an int64, and this check is sure to follow on that plus `shift`. So the call fails if the
  /// float lies beyond `index_reach`. The cast reports that fault itself, and what follows it can work in 32 bits.
  Id checked_by = none;
  int shift = 0;

  auto operator<=>(const Note&) const = default;
};

struct Ranges {
  /// Both have an entry for each statement. An interval holds at the place where its statement stands.
  std::vector<Note> notes;
  std::vector<Interval> intervals;

  /// See sample_intervals. Few calls need these, so they are found on demand.
  mutable std::once_flag are_sampled;
  mutable std::vector<Interval> samples;
};

/// All that is known of one call of a program before it runs.
struct CallFacts {
  const Program& program;
  HostValues host;
  /// The view of each array. Its offset counts from the start of the buffer, once the array has one.
  std::vector<layout::View> views{};
  /// Equal calls share them.
  std::shared_ptr<const Ranges> ranges{};
};

/// Bounds every integer by an interval, and so proves most indices in range before anything runs.
std::shared_ptr<Ranges> find_ranges(const CallFacts& call);
/// The intervals with each loop at its middle iteration and every branch taken. They are only good for estimates.
const std::vector<Interval>& sample_intervals(const CallFacts& call);

}  // namespace isobit::lang
