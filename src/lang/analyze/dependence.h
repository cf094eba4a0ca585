#pragma once

#include <map>
#include <mutex>

#include "lang/analyze/ranges.h"

// Iterations of a loop are independent if none touches an element that another changes. Only then may they run at once.
namespace isobit::lang {

/// Two accesses to one array that different iterations may make to the same element.
struct Conflict {
  int array;
  Id change;
  Id other;
  /// The indices alone show that they meet. Otherwise only a run can tell.
  bool is_plain;
};

/// What is known of one parallel loop in all calls. Threads may share it.
class Dependence {
 public:
  Dependence(const Program& program, Id loop);

  /// Gives a conflict for each array whose accesses may meet in this call. A plain conflict is preferred.
  std::vector<Conflict> conflicts(const CallFacts& call) const;

 private:
  /// What a value may change with, in ascending order.
  enum class Change : std::uint8_t { never, inner_loops, iterations };
  enum class Meeting : std::uint8_t { never, perhaps, plainly };
  class Model;

  void classify(const Program& program);
  void find_inputs(const Program& program);
  std::optional<Conflict> search(const CallFacts& call, std::span<const Id> accesses) const;
  Meeting meet(const CallFacts& call, Id change, Id other, int& cases) const;
  bool is_sweep(const Program& program, Id change) const;

  Id loop_;
  /// The accesses to each changed array, unless every iteration plainly keeps to its own elements in every call.
  std::map<int, std::vector<Id>> accesses_;
  /// What each statement's value may change with.
  std::vector<Change> changes_;
  /// For each statement, the first one that is sure to have the same value.
  std::vector<Id> originals_;
  /// The conflicts depend on these integers of the host's. They key a cache, since solving takes longer than a launch.
  std::vector<Id> inputs_;
  mutable std::mutex mutex_;
  mutable std::map<std::vector<int64_t>, std::vector<Conflict>> known_;
};

}  // namespace isobit::lang
