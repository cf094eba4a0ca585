#pragma once

#include "lang/analyze/log_form.h"
#include "lang/call/journal.h"
#include "ops/indexing/selection.h"

namespace isobit::lang {

/// Holds the changes that a loop makes to arrays in which its iterations may meet. Each iteration writes to its own
/// stretch of a log, so the log has the order of a serial loop. It is scattered into the array afterwards.
class Logs {
 public:
  Logs(KernelCall& call, const CallScope& scope, const Phase& phase, std::span<const int> arrays, int64_t iterations);

  /// Sizes the logs, after a launch has counted each iteration's entries.
  void make_room();
  graph::Ref& storage_for(const LaunchBuffer& buffer);
  int64_t capacity(int array) const { return logs_.at(array).capacity; }
  int64_t entries(int array) const { return logs_.at(array).each; }
  void apply(Journal& journal) const;

 private:
  struct Log {
    /// It is null if the changes are plain stores.
    const math::ElementwiseOp* op = nullptr;
    LogForm form{};
    /// The entries of each iteration, unless they are counted. Then `cursors` has those counts, and later their starts.
    int64_t each = 0;
    graph::Ref cursors{};
    graph::Ref positions{};
    graph::Ref values{};
    int64_t capacity = 0;
  };

  void allocate(int array, int64_t capacity);
  /// Sorts the keys that several logs have in common. The result is by the array whose log holds them.
  std::map<int, ops::Runs> sort_shared_keys() const;

  KernelCall& call_;
  std::map<int, Log> logs_;
};

}  // namespace isobit::lang
