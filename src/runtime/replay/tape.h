#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "runtime/executor.h"

namespace isobit::runtime {

/// Records the launches that the calling thread makes on one device, while they run as usual. Each buffer gets a slot.
/// The tape owns those that are allocated meanwhile. All others are constants, which it holds and keeps unchanged.
///
/// Under a *dry* tape nothing is compiled or run, and the tape's own buffers have no memory.
class Tape {
 public:
  /// The launch names its buffers by the tape's slots.
  struct Entry {
    Runnable kernel;
    Launch launch;
  };
  struct Slot {
    int64_t bytes;
    /// It is null for a buffer that the tape owns, and for an input.
    std::shared_ptr<Buffer> constant{};
  };

  explicit Tape(Device& of_device, bool is_dry = false);

  /// While it lives, this tape is the thread's running one. A null tape pauses the recording.
  class Scope : Immovable {
   public:
    explicit Scope(Tape* tape);
    ~Scope();

   private:
    Tape* outer_;
    Tape* outer_reading_;
  };

  /// The running tape if it is for this device, or null.
  static Tape* running_on(const Device& device);
  /// The same, if that is dry.
  static Tape* dry_on(const Device& device);
  /// The running tape's serial number, or 0 if none is running.
  static uint64_t current_serial();

  void adopt(Buffer& buffer);
  /// Makes a buffer with no memory for a new slot, or another one for a slot that it has.
  std::shared_ptr<Buffer> placeholder(int64_t bytes);
  std::shared_ptr<Buffer> placeholder_of(int slot);
  /// Gives a slot to a buffer from before the tape, which the caller keeps alive. It is only read, like a constant, but
  /// a replay has another in its place.
  int add_input(const Buffer& buffer);
  bool owns(const Buffer& buffer) const { return buffer.tape_ == serial_; }
  int slot_of(Buffer& buffer);
  void note(const Runnable& kernel, Launch launch, std::span<Buffer* const> buffers);

  Device& device;
  std::vector<Slot> slots;
  std::vector<Entry> entries;
  /// The slots of the constants and inputs that the host has read.
  std::set<int> read_by_host;
  /// The varying numbers whose values have been looked at; see Scalar::varying.
  std::set<int> numbers_read;

 private:
  friend void require_readable(const Buffer& buffer);

  uint64_t serial_;
  bool is_dry_;
  std::map<const Buffer*, int> constants_;
};

/// Whether the one holder of a buffer may overwrite it.
bool can_overwrite(const std::shared_ptr<Buffer>& buffer, const Device& device);

/// Refuses to let the host look at what a tape computes: a replay would not look again.
void require_readable(const Buffer& buffer);

/// Whether the calling thread is tracing a function for `compile`.
inline bool is_tracing() { return Tape::current_serial() != 0; }

}  // namespace isobit::runtime
