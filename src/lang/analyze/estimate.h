#pragma once

#include <optional>

#include "lang/analyze/ranges.h"

namespace isobit::lang {

/// Guesses how much a call does, from its sizes and numbers. No result depends on a guess.
class Estimate {
 public:
  explicit Estimate(const CallFacts& call);

  /// A loop's count along each axis. A count that the data decides is taken to be small.
  Shape counts(Id loop) const;
  double trips(Id loop) const;
  /// How often a statement runs for one run of the statements from `first` on. Every branch is taken.
  double times(Id id, Id first) const;
  /// The instructions of one run of [first, last).
  double work(Id first, Id last) const;

 private:
  const Program& program_;
  const std::vector<Interval>& samples_;
  std::vector<bool> is_from_data_;
};

/// Estimates the instructions that a statement takes for each of its elements.
int cost_of(const Statement& statement);

/// How many times every iteration of a phase's loop changes an array, if the host can tell.
std::optional<double> changes_per_iteration(const CallFacts& call, const Phase& phase, int array);

/// The most times that an iteration can, if the host knows a bound.
std::optional<double> most_changes_per_iteration(const CallFacts& call, const Phase& phase, int array);

}  // namespace isobit::lang
