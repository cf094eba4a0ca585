#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/immovable.h"
#include "base/target.h"
#include "mma/tensor_map.h"

// A driver moves bytes and runs compiled source. It knows no ops. Failures are DeviceErrors.
namespace isobit::driver {

/// Opaque handles. On a host device, Memory is the address itself.
using Memory = void*;
using Queue = void*;

struct LaunchConfig {
  Queue queue;
  /// It is never 0.
  int64_t groups;
  int group_size;
  std::span<const Memory> buffers;
  std::span<const uint64_t> arguments;
  /// The most host threads to use.
  int threads;
  /// A host device ignores this.
  bool is_timed = false;

  /// Calls `dispatch(first group, count)` for pieces of at most `most_groups`, and of fewer than 2^32 threads.
  void in_pieces(int64_t most_groups, auto dispatch) const {
    const int64_t piece = std::min<int64_t>(most_groups, UINT32_MAX / group_size);
    for (int64_t first = 0; first < groups; first += piece) dispatch(first, std::min(piece, groups - first));
  }
};

/// Both are in seconds. The start is on the device's own clock.
struct Timing {
  double start;
  double duration;
};

/// The timing of one launch.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;
  /// Waits for the launch. Reads on one device are never concurrent.
  virtual Timing read() = 0;
};

/// A point in a queue. Any thread may ask about it. Work that has failed counts as done.
class Event {
 public:
  virtual ~Event() = default;
  virtual bool is_done() noexcept = 0;
  virtual void wait() noexcept = 0;
};

/// What every launch of a kernel must be given besides its buffers and arguments; see ir::Kernel.
struct KernelNeeds {
  int dynamic_bytes;
  std::span<const mma::TensorMap> tensor_maps;
  bool starts_early;
  /// It takes all its buffers as one parameter, and all its arguments as another.
  bool has_members = false;
};

/// A loaded kernel. Launches of one module are never concurrent, and none is in flight when it is destroyed.
class Module {
 public:
  virtual ~Module() = default;
  /// This kernel's own limit, which can be below the device's.
  virtual int max_group_size() const = 0;
  /// The most groups that the device can place as one cluster, if each needs a multiprocessor to itself.
  virtual int max_cluster_size() { return 1; }
  /// It is called once, before the first launch.
  virtual void configure(const KernelNeeds& /*needs*/) {}
  /// Null unless the launch is timed.
  virtual std::unique_ptr<Stopwatch> launch(const LaunchConfig& launch) = 0;
};

/// Launches that run one after another, and are started by one call.
class Sequence {
 public:
  virtual ~Sequence() = default;
  /// Makes launch number `step` this one, in later runs. That is the next step, or one that differs in its buffers.
  virtual void set(int step, Module& module, const LaunchConfig& launch) = 0;
  /// No step is added after the first run.
  virtual void run(Queue queue) = 0;
};

struct DeviceInfo {
  std::string description;
  /// The version of the system's driver.
  std::string version{};
  /// Bytes that tell it from other devices of its model.
  std::string serial{};
  /// The self-test may find that the device can do less.
  Target target;
  int64_t capacity = 0;
  /// The most buffers that one kernel may take.
  int most_buffers = INT32_MAX;
  /// It can launch a kernel that has members; see ir::Kernel.
  bool takes_members = false;
  /// Memory is the host's, and work is done when a call returns.
  bool is_host = false;
  /// Its threads crash if the process exits under them.
  bool must_be_idle_at_exit = false;
};

/// One opened device.
class Driver {
 public:
  virtual ~Driver() = default;
  const DeviceInfo& info() const { return info_; }

  /// Whether Memory is an address, and a Queue the vendor's own stream, so that other libraries can share both.
  virtual bool can_share() const { return info_.is_host; }

  /// Null if the device has no room.
  virtual Memory allocate(int64_t bytes) = 0;
  /// Work in flight on the memory may finish first.
  virtual void release(Memory memory, int64_t bytes) noexcept = 0;

  virtual Queue create_queue() = 0;
  /// Lets the queue's work finish.
  virtual void destroy_queue(Queue queue) noexcept = 0;
  /// Starts any launches that the driver has held back for a batch. So does waiting for them.
  virtual void submit() {}
  virtual void synchronize(Queue queue) = 0;
  /// Waits for every queue, those of other libraries too.
  virtual void synchronize_all() noexcept {}
  /// Holds later work on `waiter` until the work now on `other` is done, without blocking the host.
  virtual void wait(Queue waiter, Queue other) = 0;
  /// The end of the work that is now on the queue. Null on a host, and on a device that cannot share.
  virtual std::unique_ptr<Event> record(Queue /*queue*/) { return nullptr; }

  /// Both go in queue order, and are finished with the host's bytes when they return.
  virtual void upload_at(Queue queue, Memory to, int64_t offset, std::span<const std::byte> from) = 0;
  virtual void download(Queue queue, std::span<std::byte> to, Memory from, int64_t offset) = 0;
  void upload(Queue queue, Memory to, std::span<const std::byte> from) { upload_at(queue, to, 0, from); }

  /// All that shapes a binary but its source: the compiler, its version, its options and the target.
  virtual std::string compiler_identity() = 0;
  virtual std::string compile(const std::string& source) = 0;
  virtual std::unique_ptr<Module> load(const std::string& binary, const std::string& entry) = 0;
  /// Null if it would be no faster than the launches one by one.
  virtual std::unique_ptr<Sequence> create_sequence() { return nullptr; }

 protected:
  DeviceInfo info_;
};

/// A kind of device. Its libraries are loaded by the first call.
struct Backend {
  /// Throws platform::MissingLibrary if no driver is installed, and another DeviceError if it is broken.
  int (*count)();
  std::unique_ptr<Driver> (*open)(int index);
  bool (*is_gpu)(int index) = [](int /*index*/) { return true; };
};

extern const Backend cpu, cuda, hip, metal, opencl;

/// The target of a typical NVIDIA card with this compute capability, as in 90.
Target cuda_target(int architecture);
/// The target of an AMD chip, such as "gfx942".
Target hip_target(std::string_view chip);

}  // namespace isobit::driver
