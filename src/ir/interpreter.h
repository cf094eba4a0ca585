#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "ir/ir.h"

namespace isobit::ir {

/// Runs a kernel as the IR defines it: an instruction at a time, over all lanes of all threads of a group.
/// An access out of bounds or off its promised alignment, a race or an unwritten read in shared memory, a barrier that
/// only some threads reach, and a deadlock are each an InternalError.
class Interpreter {
 public:
  explicit Interpreter(Kernel kernel);

  const Kernel& kernel() const { return kernel_; }

  /// Runs the groups in [first, last). Threads may call this at once for different groups, unless the kernel `waits`.
  void run(std::span<const std::span<std::byte>> buffers, std::span<const uint64_t> arguments, int64_t first,
           int64_t last) const;
  /// Whether its groups wait for each other, so that one call must run them all.
  bool waits() const { return has_mailbox_ || kernel_.cluster_size > 1; }
  /// Does the same as `run`, but lets later groups start before earlier ones have ended, as a GPU does.
  void run_together(std::span<const std::span<std::byte>> buffers, std::span<const uint64_t> arguments,
                    int64_t groups) const;

  /// Where each value starts in the register file, and last the file's size.
  const std::vector<std::size_t>& register_starts() const { return register_starts_; }
  /// For an `if`, `else` or `loop`, the instruction that closes its region.
  Id closer(Id id) const { return closers_[id]; }

 private:
  Kernel kernel_;
  bool has_mailbox_;
  std::vector<std::size_t> register_starts_;
  std::vector<Id> closers_;
};

/// The definition of every lanewise op. A value is held in a 64-bit word: see `extend`.
/// `source` is the dtype of the last operand; unused operands may be null.
void compute_lanes(Opcode op, DType source, DType result, std::span<uint64_t> out, const uint64_t* a, const uint64_t* b,
                   const uint64_t* c);

}  // namespace isobit::ir
