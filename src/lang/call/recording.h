#pragma once

#include <map>
#include <mutex>

#include "isobit/kernel.h"
#include "lang/analyze/counters.h"
#include "lang/analyze/dependence.h"
#include "lang/lower/lower.h"

namespace isobit::lang {

/// A user's kernel for one signature, or an expansion of one, with all that has been worked out from it.
class Recording : public std::enable_shared_from_this<Recording> {
 public:
  explicit Recording(Program recorded);

  const Program program;
  const HostCode host_code;

  const Lowered& lower(const Phase& phase, const Variant& variant) const;

  /// Completes a call that has its numbers, its sizes and its arguments' views. The arrays that the kernel makes get
  /// views whose sizes have not been checked.
  void analyze(CallFacts& call) const;
  /// A phase that is no parallel loop has none.
  std::vector<Conflict> conflicts(const Phase& phase, const CallFacts& call) const;
  /// Returns null unless the array is a counter of the phase's parallel loop.
  const Counter* counter(const Phase& phase, int array) const;
  const Recording& expanded(const Phase& phase) const;
  /// The elements of the table that is array `number`. They are copied to each device once.
  Array table(int number, const Device& device) const;

 private:
  /// A call before and after its analysis. A loop repeats its calls, and analysing one takes as long as a small launch.
  struct Analysis {
    CallFacts given;
    CallFacts found;
  };

  std::map<Id, Dependence> dependences_;
  mutable std::mutex mutex_;
  mutable std::optional<Analysis> latest_;
  mutable std::map<Variant, Lowered> lowered_;
  mutable std::map<std::pair<Id, int>, std::optional<Counter>> counters_;
  mutable std::map<Id, std::shared_ptr<const Recording>> expansions_;
  mutable std::map<std::pair<int, const void*>, Array> tables_;
};

/// The array that an argument is, or null.
inline const Array* array_of(const detail::KernelArgument& argument) {
  if (const auto* writable = std::get_if<Array*>(&argument)) return *writable;
  const auto* constant = std::get_if<const Array*>(&argument);
  return constant != nullptr ? *constant : nullptr;
}

/// One call of a recording, which is the whole kernel or the expansion of one of its phases.
struct CallScope : CallFacts {
  const Recording& recording;

  /// The scope of a phase's expansion. It has no ranges until it is entered.
  CallScope expanded(const Phase& phase) const;
  /// Enters an expansion. If that is a loop's, `indices` are those of the iteration.
  void enter(Id loop = none, std::span<const int64_t> indices = {});
};

}  // namespace isobit::lang
