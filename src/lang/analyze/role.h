#pragma once

#include "lang/analyze/ranges.h"

namespace isobit::lang {

/// What one launch does for its phase. Most phases have one launch, in the default role.
struct Role {
  /// All but the first are rehearsals, which compute only where the accesses go, and change no array of the call's.
  enum class Pass : std::uint8_t {
    run,
    /// Each iteration marks the watched elements that it changes as its own. If several mark one, any mark may remain.
    claim,
    /// Sets a flag, the gate, if an iteration touches an element with another's mark. If none does, no iterations meet.
    verify,
    /// Counts each iteration's entries in the logs.
    count,
    /// Makes each visit to the last of the scanned arrays as if it came first, and notes its outcome; see Counter.
    visit,
    /// Counts each iteration's visits to that array.
    count_visits,
    /// Each group takes a run of iterations in order, and writes down their messages and their first fault.
    narrate,
  };

  Pass pass = Pass::run;
  /// One group takes the loop's iterations in order.
  bool is_serial = false;
  /// A serial launch does nothing unless the gate is set, and a parallel one nothing if it is.
  bool is_gated = false;
  /// The launch does nothing if an earlier one has reported a fault.
  bool heeds_status = false;
  /// Arrays whose changes go to a log, which is scattered in order after the loop.
  std::vector<int> logged{};
  /// Arrays whose elements have marks.
  std::vector<int> watched{};
  /// Arrays whose old elements are saved as they change, so that a call that fails can put them back.
  std::vector<int> journaled{};
  /// Counters, whose elements each visit takes from a scan.
  std::vector<int> scanned{};
  /// A serial loop's iterations meet only in these arrays, which it does not read; see DeferredChanges.
  std::vector<int> deferred{};

  bool logs(int array) const { return std::ranges::count(logged, array) > 0; }
  bool defers(int array) const { return std::ranges::count(deferred, array) > 0; }
  bool watches(int array) const { return std::ranges::count(watched, array) > 0; }
  bool journals(int array) const { return std::ranges::count(journaled, array) > 0; }
  bool scans(int array) const { return std::ranges::count(scanned, array) > 0; }
  bool rehearses_visits() const { return pass == Pass::visit || pass == Pass::count_visits; }
  bool rehearses(int array) const { return rehearses_visits() && array == scanned.back(); }
  /// Whether the iterations run at once although they may meet.
  bool speculates() const { return pass == Pass::claim || pass == Pass::verify; }

  auto operator<=>(const Role&) const = default;
};

/// Says which parts of its phase a launch needs.
struct Liveness {
  /// For each statement, whether the launch computes it.
  std::vector<bool> is_live;
  /// For each array, whether the launch uses the values of its elements.
  std::vector<bool> is_read;
  /// For each array, whether the launch changes it. A rehearsal changes only what it reads back, and does so in a copy.
  std::vector<bool> is_changed;
};

Liveness find_live(const Program& program, const Phase& phase, std::span<const Note> notes, const Role& role);

}  // namespace isobit::lang
