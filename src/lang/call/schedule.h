#pragma once

#include "lang/call/scope.h"

// Chooses how each phase of a call runs. Every choice gives the bits of the loops run in order.
namespace isobit::ops {

struct Schedule {
  enum class Order : std::uint8_t {
    parallel,
    /// Rehearsals show whether iterations meet in the watched arrays. If none do, the loop is parallel, and else
    /// serial.
    checked,
    /// One group runs the phase.
    serial,
    /// The host runs the phase's loop or branch, and launches the phases inside it; see lang::expand.
    expanded,
  };

  Order order = Order::serial;
  std::vector<lang::Conflict> conflicts{};
  /// See lang::Role.
  std::vector<int> logged{};
  std::vector<int> watched{};

  bool is_one_launch() const { return order != Order::checked && logged.empty(); }
  /// Whether a launch must count the entries of a log, and the host wait for that.
  bool needs_counting(const lang::Call& call, const lang::Phase& phase) const;
  /// Of the launches of a phase that is not expanded, in their order.
  std::vector<lang::Role> roles(const lang::Call& call, const lang::Phase& phase) const;
};

/// What a schedule is chosen for.
struct Machine {
  Target::Family family;
  /// The interpreters weigh small loops as other devices do large ones, so that small tests reach every schedule.
  bool only_interprets;
  /// The host may wait for a value. It may not while `compile` traces.
  bool may_wait;
};

/// `counts` are those of the phase's parallel loop, or empty if the host cannot learn them or there is none.
Schedule choose_schedule(const Scope& scope, const lang::Phase& phase, const Shape& counts, const Machine& machine);

/// Visits the schedules that a call would choose, without running it. It takes each expanded loop at its middle
/// iteration, and guesses the counts that the data decides.
using Survey = std::function<void(const Scope&, const lang::Phase&, const Shape& counts, const Schedule&)>;
void survey(const Scope& scope, const Machine& machine, const Survey& visit);

}  // namespace isobit::ops
