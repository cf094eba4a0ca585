#pragma once

#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/integers.h"
#include "isobit/array.h"
#include "isobit/device.h"

namespace isobit::bridge {

/// The launches of a function, for memory that another library allocates. It holds no memory between its runs, but for
/// constants. All of that memory is used in the order of the stream that a run is given.
class Program {
 public:
  /// Each buffer starts at a multiple of this.
  static constexpr int alignment = 64;

  /// A run of elements, which start `skipped_bytes` into their buffer.
  struct Input {
    int64_t size;
    DType dtype;
    int skipped_bytes;
  };
  /// New values for a view of an input.
  struct Write {
    int input;
    Strides strides;
    int64_t offset;
    Array values;
  };
  /// Each result has one axis, and gets a buffer of its own.
  struct Effects {
    std::vector<Array> results;
    std::vector<Write> writes;
  };
  /// It must keep no array, so that inputs can be updated in their own memory.
  using Function = std::function<Effects(std::vector<Array> inputs)>;
  struct Options {
    /// What errors call it.
    std::string name;
    /// It is long enough that even a CPU compiles all its kernels, and a GPU launches them as one graph.
    bool is_long = false;
  };

  /// Records the function, and runs nothing. It throws TypeError if the function waits for a value that it computes.
  Program(const Function& function, const std::vector<Input>& inputs, Device device, Options options);

  /// Compiles the kernels. If it returns false, one cannot run as it was planned, and a new Program will do better.
  bool compile() const;

  /// The varying numbers for whose present values alone it holds; see Scalar::varying.
  const std::set<int>& numbers_read() const;
  /// The size of the one buffer that holds all temporaries.
  int64_t workspace_bytes() const;

  /// Takes the buffers of the inputs, then those of the results, and last the workspace. No input that is written may
  /// overlap another.
  ///
  /// On a GPU it does not wait for its checks of indices, and `await_checks` throws their errors. But before it writes
  /// an input, it waits for the thread's earlier checks, and for those of its own that do not depend on the write.
  void run(const std::optional<Stream>& stream, std::span<void* const> buffers, std::span<const Scalar> numbers) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Whether the calling thread has run checks that it has not waited for.
bool has_open_checks();
/// Waits for them, and throws the IndexError of the first that failed. The later ones are then dropped.
void await_checks();

}  // namespace isobit::bridge
