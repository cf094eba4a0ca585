#include "runtime/progress.h"

#include <atomic>
#include <cstdio>

#include "base/check.h"
#include "base/platform.h"
#include "runtime/profiler.h"

namespace isobit::runtime {
namespace {

constexpr double seconds_before_showing = 2;
/// Compiles that are further apart than this are no part of one wait.
constexpr double longest_gap = 1;

// These describe the present run of compiles. They have no lock, which a fork could leave held.
std::atomic<double> run_start = 0;
std::atomic<double> run_end = 0;
std::atomic<int> run_count = 0;

}  // namespace

CompileProgress::CompileProgress(int count) : left_(count) {
  if (const double now = profiler::now(); now - run_end > longest_gap) {
    run_start = now;
    run_count = 0;
  }
  show();
}

CompileProgress::~CompileProgress() {
  run_end = profiler::now();
  if (is_shown_) std::fputs("\r\033[K", stderr);
}

void CompileProgress::advance() {
  ++run_count;
  --left_;
  show();
}

void CompileProgress::show() {
  if (profiler::now() - run_start < seconds_before_showing || !platform::is_terminal(stderr)) return;
  is_shown_ = true;
  const int done = run_count;
  std::fputs(fmt::format("\risobit: compiling kernels, {} of {}\033[K", done, done + left_).c_str(), stderr);
}

}  // namespace isobit::runtime
