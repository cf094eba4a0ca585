#pragma once

#include <map>
#include <mutex>

#include "isobit/kernel.h"
#include "lang/lower.h"

namespace isobit::ops {

/// A user's kernel for one signature, with each variant of it that has been lowered.
class Recording {
 public:
  explicit Recording(lang::Program recorded) : program(std::move(recorded)), host_code(program) {}

  const lang::Program program;
  const lang::HostCode host_code;

  struct Entry {
    lang::Lowered lowered;
    /// For the devices' own tables of kernels.
    std::string key;
  };
  const Entry& lower(const lang::Phase& phase, const lang::Variant& variant) const;

 private:
  mutable std::mutex mutex_;
  mutable std::map<lang::Variant, Entry> entries_;
};

/// The array that an argument is, or null.
inline const Array* array_of(const detail::KernelArgument& argument) {
  if (const auto* writable = std::get_if<Array*>(&argument)) return *writable;
  const auto* constant = std::get_if<const Array*>(&argument);
  return constant != nullptr ? *constant : nullptr;
}

}  // namespace isobit::ops
