#pragma once

#include <deque>
#include <map>

#include "base/check.h"
#include "base/immovable.h"
#include "ir/interpreter.h"
#include "ir/interpreter/turns.h"

namespace isobit::ir::interpreter {

/// The threads that are running the current region.
using Threads = std::vector<int>;

/// Who has touched an element of shared memory since the last barrier.
struct Accessors {
  static constexpr int nobody = -1;
  static constexpr int several = -2;
  int writer = nobody;
  int reader = nobody;
  bool written = false;
  /// It came in a box, or its last writer ran `fence_stores` before the next barrier. So an `mma` may read it.
  bool is_fenced = false;
};

/// The shared memory of an access that has not been waited for.
struct Background {
  Id id;
  std::span<Accessors> elements;
  int64_t batch = 0;
};

/// One thread's `copy_async`s.
struct Copies {
  std::vector<Background> pending;
  int64_t batches = 0;
  /// The thread has written nothing to shared memory since its last `fence_stores`.
  bool is_fenced = true;
};

struct Mbarrier {
  int64_t ended_phases = 0;
  /// Of the current phase, the threads that have arrived, and the bytes that are still expected.
  Threads arrived;
  int64_t bytes = 0;
  /// Boxes count as unwritten until their phase, which is their batch, has been awaited.
  std::vector<Background> boxes;
};

/// The registers and the memory of one group. It runs one group after another.
class Group : Immovable {
 public:
  /// `cluster` has all the groups that run with this one.
  Group(const Interpreter& interpreter, std::span<const std::span<std::byte>> buffers,
        std::span<const uint64_t> arguments, Turns& turns, std::deque<Group>* cluster = nullptr);

  /// All the groups of a cluster start before any of them runs.
  void start(int64_t group);
  void run();

 private:
  std::span<uint64_t> value(Id id) { return std::span(registers_).subspan(starts_[id], starts_[id + 1] - starts_[id]); }
  std::span<uint64_t> value(Id id, int thread) {
    const std::size_t lanes = kernel_.type_of(id).lanes;
    return value(id).subspan(thread * lanes, lanes);
  }
  int64_t scalar(Id id, int thread) { return static_cast<int64_t>(value(id)[thread]); }
  void expect(bool holds, Id id, std::string_view fault) const {
    if (!holds) fail<InternalError>("kernel {}, group {}: `{}` {}", kernel_.name, group_, print(kernel_, id), fault);
  }

  // Control flow and values are in group.cpp.
  /// On return, `threads` holds those that have not left the enclosing loop.
  void run_region(Id first, Id last, Threads& threads);
  Id run_branch(Id id, Threads& threads);
  void run_lanewise(Id id, const Instruction& instruction);
  void run_other(Id id, const Instruction& instruction, const Threads& threads);
  void run_for_thread(Id id, const Instruction& instruction, int thread);
  /// The first thread of each team of that size. A team must be all there, or not at all.
  Threads teams(Id id, const Threads& threads, int size) const;

  // Loads, stores and their races are in accesses.cpp.
  int open_lanes(Id guard, int thread, int lanes);
  void access(Id id, int thread, Id moved);
  void move(Id id, int thread, Type type, int64_t index, std::span<uint64_t> lanes);
  void use_mailbox(uint64_t& word, uint64_t& held, bool is_store);
  void increase(Id id, int thread);
  void track(Id id, int thread, Accessors& element) const;
  /// What these threads have done can no longer race with anything.
  void publish(const Threads& threads);

  // Background copies, mbarriers and clusters are in copies.cpp.
  void copy(Id id, int thread);
  void wait_copies(Copies& copies, int64_t left, int thread) const;
  Group& peer(Id id, int64_t member);
  Mbarrier& mbarrier(Id id, int64_t index);
  void end_phase_if_complete(Id id, Mbarrier& barrier);
  void arrive(Id id, const Threads& threads);
  void await(Id id, const Threads& threads);
  void copy_box(Id id, int thread);
  void share(Id id, const Instruction& instruction);

  // Matrix instructions are in matrix_unit.cpp.
  void load_matrices(Id id, int first);
  std::vector<double> mma_operand(Id id, int which, int first, int lines);
  std::uint16_t read_panel(Id id, int64_t start, int place);
  void multiply(Id id, int first);
  void order_mmas(const Instruction& instruction);
  void track_together(const Background& read) const;

  const Interpreter& interpreter_;
  const Kernel& kernel_;
  const std::vector<std::size_t>& starts_;
  std::span<const uint64_t> arguments_;
  Turns& turns_;
  std::deque<Group>* cluster_;
  int64_t group_ = 0;
  bool is_running_ = false;
  /// The threads that have ended before the kernel's last instruction.
  Threads exited_;
  std::vector<uint64_t> registers_;
  std::vector<std::vector<std::byte>> scratch_;
  /// A local memory's span is that of thread 0; the other threads' copies follow it.
  std::vector<std::span<std::byte>> memories_;
  std::vector<std::vector<Accessors>> accessors_;
  std::vector<Copies> copies_;
  /// The key is a memory and an index.
  std::map<std::pair<uint64_t, int64_t>, Mbarrier> mbarriers_;
  /// What each batch of mmas reads. The last batch is not committed yet.
  std::vector<std::vector<Background>> panel_reads_;
  /// For each variable, whether the matrix unit has it.
  std::vector<bool> is_handed_over_;
};

}  // namespace isobit::ir::interpreter
