#pragma once

#include <string>
#include <vector>

#include "fusion/schedule.h"

namespace isobit::fusion {

struct BufferArgument {
  int buffer;
  bool is_written;
  /// Those that the launch touches.
  int64_t bytes;
};

/// One launch: a kernel, named by its program and schedule, and its arguments.
struct Launch {
  Terms terms;
  Schedule schedule;
  int64_t groups;
  SmallVector<BufferArgument> buffers;
  std::vector<uint64_t> words;
  /// Roughly, in instructions.
  double work;

  /// Equal for two launches exactly when `build` gives the same kernel. It holds addresses, so it is never stored.
  std::string key() const;
  ir::Kernel build() const;
};

struct Plan {
  std::vector<Launch> launches;
  /// The sizes in bytes of buffers for partial partials and mailboxes, which are numbered after the problem's own.
  SmallVector<int64_t> temporaries;
};

/// Chooses how to run a problem that has at least one element. No choice changes a bit of the results.
Plan plan(Problem problem, const Target& target);

}  // namespace isobit::fusion
