#pragma once

#include <array>
#include <functional>

#include "runtime/replay/tape.h"

namespace isobit::runtime {

struct Temporaries;

/// Runs a tape again, with other buffers in its outer slots. It has the memory for the rest, until the device runs
/// short. All calls are under the device's lock.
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
  /// Consecutive steps.
  struct Part {
    int first = 0;
    int last = 0;
    std::unique_ptr<driver::Sequence> sequence{};
  };

  /// Returns how many they are.
  int move_urgent_first(int urgent_slot);
  Part make_part(int first, int last) const;
  void plan_inner();
  void allocate_inner(const Stream& stream);
  void run_part(const Part& part, Stream& stream) const;

  void set_step(const Part& part, int step);

  Device& device_;
  std::vector<Tape::Slot> slots_;
  std::vector<Tape::Entry> entries_;
  std::vector<int> outer_slots_;
  std::vector<bool> is_written_;
  std::shared_ptr<Temporaries> inner_;
  /// By slot, which of those buffers it has, or -1; and their sizes.
  std::vector<int> inner_numbers_;
  std::vector<int64_t> inner_bytes_;
  int64_t stack_bytes_ = 0;
  /// By slot.
  std::vector<Buffer*> buffers_;

  /// The urgent steps, and the others.
  std::array<Part, 2> parts_;
  /// By step, the memory that its sequence has.
  std::vector<std::vector<driver::Memory>> set_;
};

}  // namespace isobit::runtime
