#pragma once

#include <atomic>

#include "base/immovable.h"

namespace isobit::runtime {

/// Counts some compiles. Once the process has been compiling for a few seconds, the count shows on standard error, if
/// that is a terminal. The line is wiped at the end, so that it never mixes with the program's own.
class CompileProgress : Immovable {
 public:
  explicit CompileProgress(int count);
  ~CompileProgress();

  /// Any thread may call it, after each compile.
  void advance();

 private:
  void show();

  std::atomic<int> left_;
  std::atomic<bool> is_shown_ = false;
};

}  // namespace isobit::runtime
