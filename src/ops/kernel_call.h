#pragma once

#include "ops/arguments.h"
#include "ops/recording.h"

namespace isobit::ops {

/// All that is known of one call of a user's kernel before anything runs.
struct KernelCall {
  /// Checks the arguments, and computes the host's values.
  KernelCall(const Recording& recording, std::span<const detail::KernelArgument> arguments);

  const lang::Program& program;
  runtime::Device& device;
  lang::HostValues host;
  /// The program's, with the values that they start with.
  std::vector<graph::Ref> arrays;
  std::vector<lang::Note> notes;

  /// Of a phase's loop, with `unknown(id)` for a count that the host cannot compute. Empty for a serial phase.
  Shape counts(const lang::Phase& phase, const std::function<int64_t(lang::Id)>& unknown) const;
};

}  // namespace isobit::ops
