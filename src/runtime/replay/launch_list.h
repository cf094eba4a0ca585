#pragma once

#include "isobit/scalar.h"
#include "runtime/device.h"
#include "runtime/replay/tape.h"

namespace isobit::runtime {

/// A tape's launches, to be made again on other memory and with other numbers. All calls are under the device's lock.
class LaunchList {
 public:
  /// With `wants_sequence`, a driver that can makes all the launches by one call.
  LaunchList(Device& device, std::vector<Tape::Entry> entries, bool wants_sequence);

  const std::vector<Tape::Entry>& entries() const { return entries_; }

  /// Does whatever can fail before a run: it encodes the numbers, and may compile.
  void prepare(std::span<const Scalar> numbers);
  /// Takes the memory of each of the tape's slots.
  void run(Stream& stream, std::span<const Region> slots);

 private:
  void run_sequence(Stream& stream, std::span<const Region> slots);

  Device& device_;
  std::vector<Tape::Entry> entries_;
  std::unique_ptr<driver::Sequence> sequence_;
  bool has_run_ = false;
  /// For each launch, the memory and the numbers that the sequence has for it.
  std::vector<SmallVector<uint64_t>> in_sequence_;
};

}  // namespace isobit::runtime
