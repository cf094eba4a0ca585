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

  /// One for each array whose accesses cannot be shown to stay apart in this call; a plain one where there is any.
  std::vector<Conflict> conflicts(const Call& call) const;

 private:
  /// What a value may change with, in ascending order.
  enum class Change : std::uint8_t { never, inner_loops, iterations };
  enum class Meeting : std::uint8_t { never, perhaps, plainly };
  class Model;

  void classify(const Program& program);
  void find_inputs(const Program& program);
  std::optional<Conflict> search(const Call& call, std::span<const Id> accesses) const;
  Meeting meet(const Call& call, Id change, Id other, int& cases) const;
  bool is_sweep(const Program& program, Id change) const;

  Id loop_;
  /// By array, unless each iteration is seen to keep to its own elements in every call.
  std::map<int, std::vector<Id>> accesses_;
  /// By statement.
  std::vector<Change> changes_;
  /// By statement, the first that is sure to have the same value.
  std::vector<Id> originals_;
  /// The host's integers that the conflicts follow from. Solving takes longer than a small launch, so they are a key.
  std::vector<Id> inputs_;
  mutable std::mutex mutex_;
  mutable std::map<std::vector<int64_t>, std::vector<Conflict>> known_;
};

}  // namespace isobit::lang
