#pragma once

#include <memory>
#include <mutex>

#include "lang/analyze/host.h"
#include "lang/analyze/interval.h"
#include "layout/view.h"

namespace isobit::lang {

/// What one call's sizes and arguments prove about a statement. A kernel is compiled for each distinct set of notes.
struct Note {
  /// An int64 that int32 holds.
  bool is_narrow = false;
  /// A check that may fail.
  bool is_unproven = false;
  /// A remainder whose dividend lies within one divisor of the result.
  bool wraps_once = false;
  /// A tile's access in which every 16 bytes of a row start at a multiple of 16.
  bool is_aligned = false;

  auto operator<=>(const Note&) const = default;
};

struct Ranges {
  /// By statement. Each interval holds where its statement stands.
  std::vector<Note> notes;
  std::vector<Interval> intervals;

  /// See sample_intervals. Few calls need them, and equal calls share them.
  struct Samples {
    std::once_flag is_found;
    std::vector<Interval> intervals;
  };
  std::shared_ptr<Samples> samples{};
};

/// All that is known of one call of a program before it runs.
struct Call {
  const Program& program;
  HostValues host;
  /// By array, with offsets from the start of its buffer once it has one.
  std::vector<layout::View> views{};
  Ranges ranges{};
};

/// Bounds every integer by an interval, and so proves most indices in range before anything runs.
Ranges find_ranges(const Call& call);
/// The intervals with each loop at its middle iteration and every branch taken. They serve estimates, and prove
/// nothing.
const std::vector<Interval>& sample_intervals(const Call& call);

}  // namespace isobit::lang
