#pragma once

#include <map>

#include "ops/kernel_call.h"

namespace isobit::ops {

/// What the iterations of one parallel loop add into arrays. Each writes its updates to a stretch of a log, which so
/// lies in the order of a serial loop, and is then scattered.
class UpdateLogs {
 public:
  UpdateLogs(const KernelCall& call, const lang::Phase& phase, int64_t iterations);

  /// Whether only a run can tell how many updates each iteration makes. That one logs none, and `make_room` follows it.
  bool need_counting() const;
  void make_room();

  /// For a port of a log.
  const graph::Ref& buffer(const lang::Port& port) const;
  int64_t capacity(int array) const { return logs_.at(array).capacity; }

  /// Adds into the call's arrays, in place.
  void apply() const;

 private:
  struct Log {
    /// For each iteration, where its next update goes.
    graph::Ref cursors{};
    graph::Ref positions{};
    graph::Ref addends{};
    int64_t capacity = 0;
    bool is_counted = false;
  };

  void allocate(int array, const Array& starts, int64_t capacity);

  const KernelCall& call_;
  std::map<int, Log> logs_;
};

}  // namespace isobit::ops
