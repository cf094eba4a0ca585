#pragma once

#include "isobit/compile.h"

// Traces and their replays. `compile` is built on them, in C++ and in Python alike.
namespace isobit::bridge {

/// A key that is equal for all the arguments that one trace serves.
std::string signature(const std::vector<Array>& arguments);

struct TraceOptions {
  /// For `replay_into`. A replay launches what its checks of indices need and waits for those, so it throws at once,
  /// and the other launches overlap with whatever the caller does next. The function sees no argument as shared memory.
  bool checks_first = false;
  /// Captured arrays, each from `as_input`, that may have other values in each replay. They follow the arguments there.
  std::vector<Array> inputs{};
};

/// The same values, in memory of their own.
Array as_input(const Array& x);
/// Whether a trace is running, and the elements are from before it.
bool predates_trace(const Array& x);

class Trace {
 public:
  /// Runs the function on copies of the arguments, so nothing changes before a replay.
  Trace(const ArrayFunction& function, const std::vector<Array>& arguments, const TraceOptions& options = {});

  /// Whether this thread is tracing a function. A compiled function is then simply called.
  static bool is_running();

  /// The positions of the arguments that get new values.
  const std::vector<int>& updated() const;
  /// Whether anything depends on an input's elements.
  bool uses_input(int input) const;
  /// Whether the function looked at them on the host, so that the trace is only good for the values that it saw.
  bool has_read_input(int input) const;

  /// Whether the arguments and inputs have the dtypes and layouts that were traced.
  bool accepts(const std::vector<Array>& arguments) const;
  /// An argument's memory may be reused if no array but `own_copies` copies of it has it. Gives nothing, and does
  /// nothing, if the function would read shared memory that it has written: the caller then calls the function itself.
  std::optional<std::vector<Array>> replay(std::vector<Array>& arguments, int own_copies) const;
  /// Leaves the results in shared memory that no argument overlaps, and waits for any index checks.
  void replay_into(std::vector<Array>& arguments, const std::vector<Array>& destinations) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace isobit::bridge
