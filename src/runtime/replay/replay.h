#pragma once

#include "runtime/replay/launch_list.h"

namespace isobit::runtime {

/// Runs a tape again. The caller gives new buffers for the outer slots. The replay keeps its own buffers for the inner
/// slots until the device runs short of memory. All calls are under the device's lock.
class Replay {
 public:
  Replay(Tape tape, std::vector<int> outer_slots);

  int64_t bytes(int slot) const { return slots_[slot].bytes; }
  bool writes(int slot) const { return is_written_[slot]; }
  const std::vector<Tape::Entry>& entries() const { return launches_.entries(); }
  /// Takes a buffer for each outer slot, and the numbers that vary. Whatever can fail comes before its first launch.
  void run(Stream& stream, std::span<const std::shared_ptr<Buffer>> outer, std::span<const Scalar> numbers);

 private:
  void plan_inner();
  void allocate_inner(const Stream& stream);

  Device& device_;
  std::vector<Tape::Slot> slots_;
  LaunchList launches_;
  std::vector<int> outer_slots_;
  std::vector<bool> is_written_;
  std::shared_ptr<ReplayBuffers> inner_;
  /// For each slot, the number of its inner buffer, or -1. The sizes of those buffers follow.
  std::vector<int> inner_numbers_;
  std::vector<int64_t> inner_bytes_;
  /// The buffer of each slot.
  std::vector<Buffer*> buffers_;
};

}  // namespace isobit::runtime
