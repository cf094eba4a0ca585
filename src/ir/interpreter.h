#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "ir/ir.h"

namespace isobit::ir {

/// Runs a kernel as the IR defines it: an instruction at a time, over all lanes of all threads of a group.
/// An access out of bounds or off its promised alignment, a race or an unwritten read in shared memory, and a barrier
/// that only some threads reach are each an InternalError.
class Interpreter {
 public:
  explicit Interpreter(Kernel kernel);

  const Kernel& kernel() const { return kernel_; }

  /// Runs the groups in [first, last). Threads may call this at once for different groups.
  void run(std::span<const std::span<std::byte>> buffers, std::span<const uint64_t> arguments, int64_t first,
           int64_t last) const;
  /// Whether its groups wait for each other. Then `run_together` must run them all, or with no clusters, one `run`.
  bool waits() const { return waits_; }
  void run_together(std::span<const std::span<std::byte>> buffers, std::span<const uint64_t> arguments,
                    int64_t groups) const;

 private:
  class Group;
  struct Crowd;

  Kernel kernel_;
  bool waits_;
  /// Where each value starts in the register file, and last the file's size.
  std::vector<std::size_t> registers_;
  /// For an `if`, `else` or `loop`, the instruction that closes its region.
  std::vector<Id> closers_;
};

/// The definition of every lanewise op. A value is held in a 64-bit word: see `extend`.
/// `source` is the dtype of the last operand; unused operands may be null.
void compute_lanes(Opcode op, DType source, DType result, std::span<uint64_t> out, const uint64_t* a, const uint64_t* b,
                   const uint64_t* c);

}  // namespace isobit::ir
