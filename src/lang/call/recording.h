#pragma once

#include <map>
#include <mutex>

#include "isobit/kernel.h"
#include "lang/analyze/dependence.h"
#include "lang/lower/lower.h"

namespace isobit::ops {

/// A user's kernel for one signature, or an expansion of one, with all that has been worked out from it.
class Recording : public std::enable_shared_from_this<Recording> {
 public:
  explicit Recording(lang::Program recorded);

  const lang::Program program;
  const lang::HostCode host_code;

  struct Entry {
    lang::Lowered lowered;
    /// For the devices' own tables of kernels.
    std::string key;
  };
  const Entry& lower(const lang::Phase& phase, const lang::Variant& variant) const;

  /// Completes a call that has its numbers, its sizes and its arguments' views. The arrays that the kernel makes get
  /// views whose sizes have not been checked.
  void analyze(lang::Call& call) const;
  /// Of a phase that is a parallel loop.
  const lang::Dependence& dependence(const lang::Phase& phase) const { return dependences_.at(phase.first); }
  const Recording& expanded(const lang::Phase& phase) const;

 private:
  /// A call before and after its analysis. A loop repeats its calls, and analysing one takes as long as a small launch.
  struct Analysis {
    lang::Call given;
    lang::Call found;
  };

  std::map<lang::Id, lang::Dependence> dependences_;
  mutable std::mutex mutex_;
  mutable std::optional<Analysis> latest_;
  mutable std::map<lang::Variant, Entry> entries_;
  mutable std::map<lang::Id, std::shared_ptr<const Recording>> expansions_;
};

/// The array that an argument is, or null.
inline const Array* array_of(const detail::KernelArgument& argument) {
  if (const auto* writable = std::get_if<Array*>(&argument)) return *writable;
  const auto* constant = std::get_if<const Array*>(&argument);
  return constant != nullptr ? *constant : nullptr;
}

}  // namespace isobit::ops
