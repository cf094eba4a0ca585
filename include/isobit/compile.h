#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "isobit/array.h"

namespace isobit {

/// It may give its arguments new values.
using ArrayFunction = std::function<std::vector<Array>(std::vector<Array>& arguments)>;

/// The same function, with the same bits. It is traced once for each signature, which is the arguments' shapes, dtypes
/// and device, and from then on its launches are replayed. It may not wait for a value that it computes.
///
/// It is traced again after an Array that it captured is assigned to or destroyed. No other change can be seen: a
/// captured number or pointer keeps the value that it had in the trace.
ArrayFunction compile(ArrayFunction function);

namespace detail {

/// Equal for arguments that one trace serves.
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

class Trace {
 public:
  /// Runs the function on copies of the arguments, so nothing changes before a replay.
  Trace(const ArrayFunction& function, const std::vector<Array>& arguments, const TraceOptions& options = {});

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

/// Inside a trace, a compiled function is simply called.
bool is_tracing();
/// Whether a trace is running, and the elements are from before it.
bool predates_trace(const Array& x);

}  // namespace detail
}  // namespace isobit
