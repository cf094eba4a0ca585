#pragma once

#include "lang/call/recording.h"

namespace isobit::ops {

/// One call of a recording: the whole kernel, or the expansion of one of its phases.
struct Scope {
  const Recording& recording;
  lang::Call call;

  const lang::Program& program() const { return recording.program; }

  /// The scope of a phase's expansion. It has no ranges until it is entered.
  Scope expanded(const lang::Phase& phase) const;
  /// Enters an expansion. For that of a loop, this takes the iteration's indices.
  void enter(lang::Id loop = lang::none, std::span<const int64_t> indices = {});
};

}  // namespace isobit::ops
