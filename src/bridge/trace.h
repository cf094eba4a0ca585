#pragma once

#include <set>
#include <span>

#include "isobit/compile.h"

// Traces and their replays. `compile` is built on them, in C++ and in Python alike.
namespace isobit::bridge {

/// A key that is equal for all the arguments that one trace serves.
std::string signature(const std::vector<Array>& arguments);

/// Returns the same values in a buffer that no other array uses.
Array as_input(const Array& x);
/// Whether a trace is running, and the elements of `x` were made before it began.
bool predates_trace(const Array& x);

/// Does work that the running trace, if there is one, neither notes nor repeats.
void outside_trace(const std::function<void()>& work);

class Trace {
 public:
  /// Runs the function on copies of the arguments, so nothing changes before a replay. The `inputs` are captured
  /// arrays, each from `as_input`, whose values may differ in each replay. A replay takes them last.
  Trace(const ArrayFunction& function, const std::vector<Array>& arguments, const std::vector<Array>& inputs = {});

  /// Whether this thread is tracing a function. A compiled function is then simply called.
  static bool is_running();

  /// The positions of the arguments that get new values.
  const std::vector<int>& updated() const;
  /// The varying numbers for whose present values alone it holds; see Scalar::varying.
  const std::set<int>& numbers_read() const;
  /// Whether anything depends on an input's elements.
  bool uses_input(int input) const;
  /// Whether the function read an input's elements on the host. The trace is then only valid for those values.
  bool has_read_input(int input) const;

  /// Whether the arguments and inputs have the dtypes and layouts that were traced.
  bool accepts(const std::vector<Array>& arguments) const;
  /// Whether the varying numbers fit the dtypes that they meet. If not, the function would raise.
  bool accepts_numbers(std::span<const Scalar> numbers) const;
  /// It may reuse an argument's memory if only `own_copies` copies of the argument hold it. If the function would read
  /// shared memory that it has written, this does nothing and returns nothing, and the caller must call the function.
  std::optional<std::vector<Array>> replay(std::vector<Array>& arguments, int own_copies,
                                           std::span<const Scalar> numbers = {}) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace isobit::bridge
