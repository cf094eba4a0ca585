#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtypes.h"
#include "driver/driver.h"
#include "isobit/device.h"
#include "runtime/cache/kernel_table.h"
#include "runtime/executor.h"
#include "runtime/memory.h"
#include "runtime/selftest/self_test.h"
#include "runtime/stream.h"

namespace isobit::runtime {

class Compiler;

/// The errors of stores whose indices are checked on the device. Each belongs to the thread that made the store.
class DeferredErrors {
 public:
  static constexpr uint64_t all_threads = UINT64_MAX;

  virtual ~DeferredErrors() = default;
  /// Throws the oldest error of the calling thread, or of a thread in the set `ended_threads` that has ended. It
  /// releases the device's lock while it waits.
  virtual void settle(std::unique_lock<std::recursive_mutex>& held, uint64_t ended_threads) = 0;
  /// Writes every thread's errors to standard error. The caller holds the device's lock.
  virtual void report_all() = 0;
};

/// The results that have not been computed yet, and so keep their operands' memory alive.
class PendingResults {
 public:
  virtual ~PendingResults() = default;
  /// Computes those that would free memory, and returns whether there were any. The caller holds the device's lock.
  virtual bool give_way(Device& device) = 0;
};

/// Buffers that a replay keeps between runs, and allocates again if they are dropped. The device's lock guards them.
struct ReplayBuffers {
  std::vector<std::shared_ptr<Buffer>> buffers;
};

/// A driver with its memory pool, streams and kernels. Devices live until the process ends.
class Device {
 public:
  /// With `interpreted`, the device never compiles, and emulates that target on host memory. A GPU takes the self-test
  /// at once, and the caller decides what to do if it fails. A host takes it before its first compile.
  Device(std::string name, std::unique_ptr<driver::Driver> driver, std::optional<Target> interpreted = {});

  const std::string& name() const { return name_; }
  const std::string& description() const { return description_; }
  const std::string& driver_version() const { return driver_->info().version; }
  const Target& target() const { return target_; }
  /// The bytes that isobit may use.
  int64_t capacity() const { return pool_.limit(); }
  MemoryPool& pool() { return pool_; }
  /// Used under the lock.
  KernelTable& kernels() { return kernels_; }
  bool only_interprets() const { return !can_compile_; }
  /// Whether it can launch a kernel that has members; see ir::Kernel.
  bool takes_members() const { return only_interprets() ? target_.is_gpu() : driver_->info().takes_members; }
  bool has_dtype(DType dtype) const { return target_.has_float64 || part_dtype(dtype) != float64; }
  bool is_host() const { return driver_->info().is_host; }

  /// Used under the lock.
  Compiler& compiler() const { return *compiler_; }
  /// The result of the self-test that a GPU took when it was opened.
  const Verdict& verdict() const;
  /// Throws if the device cannot compile.
  Verdict take_self_test(Recall recall);

  /// Guards the device's kernels and stream marks, and the graph of its pending arrays.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> lock() { return std::unique_lock(mutex_); }
  [[nodiscard]] std::unique_lock<std::recursive_mutex> try_lock() { return {mutex_, std::try_to_lock}; }

  /// Between these, no other thread is inside a host device, so a fork copies it whole.
  void before_fork();
  void after_fork(bool in_child);
  /// A GPU's driver does not survive a fork.
  bool is_lost() const { return is_lost_; }
  void require_usable() const;

  const std::shared_ptr<Stream>& default_stream() const { return default_stream_; }
  std::shared_ptr<Stream> create_stream();
  /// See driver::Driver::can_share.
  bool can_share() const { return driver_->can_share(); }
  std::shared_ptr<Stream> borrow_stream(driver::Queue queue);
  std::unique_ptr<driver::Sequence> create_sequence() { return driver_->create_sequence(); }
  /// See driver::Driver::record.
  std::unique_ptr<driver::Event> record(const Stream& stream) { return driver_->record(stream.queue()); }
  /// Starts the work that has been launched, on a driver that batches launches.
  void submit() {
    if (!is_lost_) driver_->submit();
  }
  void synchronize();
  /// Waits until no other thread is inside the device, or until the deadline.
  void await_other_threads(std::chrono::steady_clock::time_point deadline);
  /// Reports the deferred errors that no read has raised, and ends the compiles in the background. If the driver cannot
  /// survive an exit with work in flight, it waits for that work.
  void finish_before_exit() noexcept;

  /// Used under the lock.
  std::unique_ptr<DeferredErrors> deferred_errors;
  /// See DeferredErrors::settle. Every read and every wait that a user asks for calls it.
  void raise_deferred_errors(uint64_t ended_threads = 0);

  /// Guards `pending_results`, which ops add to without the lock. Nothing waits while it is held.
  std::mutex list_mutex;
  std::unique_ptr<PendingResults> pending_results;
  /// It is set when so many results are pending that the next op should look for those that pin memory.
  std::atomic<bool> is_sweep_due = false;

  /// The caller holds the lock.
  std::shared_ptr<ReplayBuffers> create_replay_buffers();
  /// Frees the replays' buffers, and returns whether there were any.
  bool drop_replay_buffers();

  /// When memory is short, it drops replays' buffers and computes pending results, so it may evaluate other arrays.
  std::shared_ptr<Buffer> allocate(int64_t bytes, const Stream& stream);
  /// Its contents count as written by the work that is now on `stream`.
  std::shared_ptr<Buffer> borrow(Loan loan, Stream& stream);
  std::shared_ptr<Buffer> upload(std::span<const std::byte> bytes, Stream& stream);
  void download(std::span<std::byte> to, const Buffer& from, int64_t offset);

  /// Finds or builds a launch's kernel, and compiles nothing. The caller holds the lock.
  Runnable find_kernel(const Launch& launch);
  /// The same, and compiles the kernel if that is worth the time.
  Runnable prepare(const Launch& launch);

 private:
  std::shared_ptr<Stream> enlist(std::shared_ptr<Stream> stream);
  bool make_room();
  void report_deferred_errors();

  std::string name_;
  std::unique_ptr<driver::Driver> driver_;
  Target target_;
  std::string description_;
  bool can_compile_;
  bool is_lost_ = false;
  std::recursive_mutex mutex_;
  MemoryPool pool_;
  std::vector<std::weak_ptr<Stream>> streams_;
  std::vector<std::weak_ptr<ReplayBuffers>> replay_buffers_;
  std::shared_ptr<Stream> default_stream_;
  KernelTable kernels_;
  std::shared_ptr<Compiler> compiler_;
};

/// The calling thread's options. An unset field means the default.
const Options& current_options();

/// The stream for work that the calling thread records on `device`.
const std::shared_ptr<Stream>& current_stream(const Device& device);

}  // namespace isobit::runtime
