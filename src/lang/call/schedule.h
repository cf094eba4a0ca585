#pragma once

#include "lang/call/recording.h"

// Chooses how each phase of a call runs. Every choice gives the bits of the loops run in order.
namespace isobit::lang {

enum class LoopOrder : std::uint8_t {
  parallel,
  /// The loop is parallel if rehearsals show that no iterations meet in the watched arrays, and otherwise serial.
  checked,
  /// One group runs the phase.
  serial,
  /// The host runs the phase's loop or branch, and launches the phases inside it; see `expand`.
  expanded,
};

struct PhaseSchedule {
  /// The counts of the phase's parallel loop. They are empty if the host cannot learn them, or if there is none.
  Shape counts{};
  LoopOrder order = LoopOrder::serial;
  std::vector<Conflict> conflicts{};
  /// Role explains these four. Each counter follows those that its rehearsal reads.
  std::vector<int> logged{};
  std::vector<int> watched{};
  std::vector<int> scanned{};
  std::vector<int> deferred{};

  bool is_one_launch() const { return order != LoopOrder::checked && logged.empty() && scanned.empty(); }
  /// Whether a launch must count the entries of a log or the visits to a counter, and the host wait for that.
  bool needs_counting(const CallScope& call, const Phase& phase) const;
  /// The roles of the phase's launches, in order. The phase must not be expanded.
  std::vector<Role> roles(const CallScope& call, const Phase& phase) const;
};

/// What a schedule is chosen for.
struct Machine {
  Target::Family family;
  /// The interpreters weigh small loops as other devices do large ones, so that small tests reach every schedule.
  bool only_interprets;
  /// The host may wait for a value. It may not while `compile` traces.
  bool may_wait;

  bool operator==(const Machine&) const = default;
};

PhaseSchedule choose_schedule(const CallScope& scope, const Phase& phase, const Shape& counts, const Machine& machine);

/// Visits the schedules that a call would choose, without running it. It takes each expanded loop at its middle
/// iteration, and guesses the counts that the data decides.
using Survey = std::function<void(const CallScope&, const Phase&, const PhaseSchedule&)>;
void survey(const CallScope& scope, const Machine& machine, const Survey& visit);

}  // namespace isobit::lang
