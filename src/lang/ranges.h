#pragma once

#include "lang/host.h"

namespace isobit::lang {

/// What one call's sizes and arguments prove about a statement. A kernel is compiled for each distinct set of notes.
struct Note {
  /// An int64 that int32 holds.
  bool is_narrow = false;
  /// A check that may fail.
  bool is_unproven = false;
  /// A remainder whose dividend lies within one divisor of the result.
  bool wraps_once = false;
  /// A tile's access in which every 16 bytes of a row start at a multiple of 16.
  bool is_aligned = false;

  auto operator<=>(const Note&) const = default;
};

/// Bounds every integer by an interval, and so proves most indices in range before anything runs.
std::vector<Note> take_notes(const Program& program, const HostValues& host, std::span<const Shape> shapes);

}  // namespace isobit::lang
