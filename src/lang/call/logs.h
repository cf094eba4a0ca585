#pragma once

#include "lang/call/journal.h"

namespace isobit::ops {

/// The changes that the iterations of one loop make to arrays in which they may meet. Each iteration writes its own to
/// a stretch of a log, which so lies in the order of a serial loop, and is then scattered.
class Logs {
 public:
  Logs(KernelCall& call, const Scope& scope, const lang::Phase& phase, std::span<const int> arrays, int64_t iterations);

  /// Follows a launch that has counted each iteration's changes.
  void make_room();

  /// For a port of a log.
  graph::Ref& buffer(const lang::Port& port);
  int64_t capacity(int array) const { return logs_.at(array).capacity; }

  /// Updates the call's arrays.
  void apply(Journal& journal) const;

 private:
  struct Log {
    /// Null for stores.
    const math::ElementwiseOp* op = nullptr;
    /// Only a launch can tell how many changes each iteration makes.
    bool is_counted = false;
    /// For each iteration, where its next change goes.
    graph::Ref cursors{};
    graph::Ref positions{};
    graph::Ref values{};
    int64_t capacity = 0;
  };

  void allocate(int array, const Array& starts, int64_t capacity);

  KernelCall& call_;
  std::map<int, Log> logs_;
};

}  // namespace isobit::ops
