#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "isobit/array.h"

namespace isobit {

/// It may give its arguments new values. All else that it reads is a constant.
using ArrayFunction = std::function<std::vector<Array>(std::vector<Array>& arguments)>;

/// The same function, with the same bits. It is traced once for each signature, which is the arguments' shapes, dtypes
/// and device, and from then on its launches are replayed. It may not wait for a value that it computes.
ArrayFunction compile(ArrayFunction function);

namespace detail {

/// Equal for arguments that one trace serves.
std::string signature(const std::vector<Array>& arguments);

class Trace {
 public:
  /// Runs the function on copies of the arguments. With `checks_first`, a replay launches what its checks of indices
  /// need and waits for those, so it throws at once, and the other launches overlap with whatever the caller does next.
  Trace(const ArrayFunction& function, const std::vector<Array>& arguments, bool checks_first = false);

  /// An argument's memory may be reused if no array but `own_copies` copies of it has it.
  std::vector<Array> replay(std::vector<Array>& arguments, int own_copies) const;
  /// Leaves the results in shared memory that no argument overlaps, and waits for any index checks.
  void replay_into(std::vector<Array>& arguments, const std::vector<Array>& destinations) const;

 private:
  /// A result is computed straight into its destination, if it has one that fits.
  std::vector<Array> run(std::vector<Array>& arguments, int own_copies, const std::vector<Array>& destinations) const;

  struct State;
  std::shared_ptr<State> state_;
};

/// Inside a trace, a compiled function is simply called.
bool is_tracing();
/// Whether a trace is running, and the elements are from before it.
bool predates_trace(const Array& x);

}  // namespace detail
}  // namespace isobit
