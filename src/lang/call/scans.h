#pragma once

#include "lang/analyze/counters.h"
#include "lang/call/journal.h"

namespace isobit::lang {

/// Holds the visits that one run of a loop makes to its counters, in the order of a serial loop.
class Scans {
 public:
  Scans(KernelCall& call, const CallScope& scope, const Phase& phase, std::span<const int> arrays, int64_t iterations);

  /// The launch has its positions in `index_dtype`.
  graph::Ref& storage_for(const LaunchBuffer& buffer, DType index_dtype);
  int64_t visits_per_iteration(int array) const { return logs_.at(array).each; }
  /// Sizes a counter's buffers, after a launch has counted each iteration's visits.
  void make_room(int array);
  /// Follows the rehearsal of a counter. It gives each visit the element that it finds in a serial loop, and the array
  /// its last values.
  void scan(int array, Journal& journal);

 private:
  struct VisitLog {
    const Counter* counter;
    int64_t each = 1;
    /// For each iteration, the number of its first visit.
    graph::Ref starts{};
    /// The rest have an entry for each visit. The position of one that is not made is the array's size.
    graph::Ref positions{};
    graph::Ref olds{};
    graph::Ref outcomes{};
    graph::Ref flags{};
  };

  void allocate(VisitLog& log, int64_t visits) const;

  KernelCall& call_;
  const CallScope& scope_;
  std::map<int, VisitLog> logs_;
};

}  // namespace isobit::lang
