#pragma once

#include "lang/analyze/ranges.h"
#include "lang/analyze/role.h"

namespace isobit::lang {

/// What a launch needs of its phase.
struct Liveness {
  /// By statement.
  std::vector<bool> is_live;
  /// By array: its elements are loaded for what they hold.
  std::vector<bool> is_read;
  /// By array: the launch really changes it. A rehearsal changes only what it reads back, and gets a copy of that.
  std::vector<bool> is_changed;
};

Liveness find_live(const Program& program, const Phase& phase, std::span<const Note> notes, const Role& role);

}  // namespace isobit::lang
