#pragma once

#include <array>
#include <functional>

#include "runtime/device.h"
#include "runtime/replay/tape.h"

namespace isobit::runtime {

/// Runs a tape again. The caller gives new buffers for the outer slots. The replay keeps its own buffers for the inner
/// slots until the device runs short of memory. All calls are under the device's lock.
class Replay {
 public:
  /// The launches that `urgent_slot` depends on are moved before the others. It may be -1.
  Replay(Tape tape, std::vector<int> outer_slots, int urgent_slot);

  int64_t bytes(int slot) const { return slots_[slot].bytes; }
  bool writes(int slot) const { return is_written_[slot]; }
  /// Takes a buffer for each outer slot. It may allocate before its first launch. `between` is called once the urgent
  /// launches are made, and may throw.
  void run(Stream& stream, std::span<const std::shared_ptr<Buffer>> outer, const std::function<void()>& between);

 private:
  /// A range of consecutive steps, which a driver may launch as one sequence.
  struct Part {
    int first = 0;
    int last = 0;
    std::unique_ptr<driver::Sequence> sequence{};
  };

  /// Returns the number of urgent launches.
  int move_urgent_first(int urgent_slot);
  void plan_inner();
  void allocate_inner(const Stream& stream);
  void run_part(const Part& part, Stream& stream) const;
  void set_step(const Part& part, int step);

  Device& device_;
  std::vector<Tape::Slot> slots_;
  std::vector<Tape::Entry> entries_;
  std::vector<int> outer_slots_;
  std::vector<bool> is_written_;
  std::shared_ptr<ReplayBuffers> inner_;
  /// For each slot, the number of its inner buffer, or -1. The sizes of those buffers follow.
  std::vector<int> inner_numbers_;
  std::vector<int64_t> inner_bytes_;
  int64_t stack_bytes_ = 0;
  /// The buffer of each slot.
  std::vector<Buffer*> buffers_;

  /// The urgent steps come first, and then the others.
  std::array<Part, 2> parts_;
  /// For each step, the memory that its sequence was last given.
  std::vector<std::vector<driver::Memory>> set_;
};

}  // namespace isobit::runtime
