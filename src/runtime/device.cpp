#include "runtime/device.h"

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include "base/check.h"
#include "base/interrupts.h"
#include "base/threads.h"
#include "base/weak_lists.h"
#include "runtime/compiler/compiler.h"
#include "runtime/replay/tape.h"

namespace isobit::runtime {

Device::Device(std::string name, std::unique_ptr<driver::Driver> driver, std::optional<Target> interpreted)
    : name_(std::move(name)),
      driver_(std::move(driver)),
      target_(interpreted.value_or(driver_->info().target)),
      description_(interpreted ? "the IR interpreter" : driver_->info().description),
      can_compile_(!interpreted),
      pool_(*driver_, name_),
      default_stream_(create_stream()),
      compiler_(std::make_shared<Compiler>(*this, *driver_)) {
  if (!is_host()) target_ = verdict().target;
}

const Verdict& Device::verdict() const { return compiler_->examination().verdict; }

Verdict Device::take_self_test(Recall recall) {
  require_usable();
  const auto held = lock();
  return self_test(*driver_, compiler_->identity(), recall);
}

// A GPU is not locked: its driver may itself fork, on any thread, while a call into it holds the lock.
void Device::before_fork() {
  if (!is_host()) return;
  mutex_.lock();
  // This comes second, since a thread that holds the device's lock may be waiting for a compile.
  compiler_->background().before_fork();
  list_mutex.lock();
  pool_.mutex().lock();
}

void Device::after_fork(bool in_child) {
  if (is_host()) pool_.mutex().unlock();
  if (is_host()) compiler_->background().after_fork(in_child);
  if (!in_child) {
    if (is_host()) list_mutex.unlock();
    if (is_host()) mutex_.unlock();
    return;
  }
  // A recursive mutex knows its owner by thread id, and the child's is new.
  std::construct_at(&mutex_);
  std::construct_at(&list_mutex);
  is_lost_ = !is_host();
  if (is_lost_) pool_.abandon();
}

void Device::require_usable() const {
  require<DeviceError>(
      !is_lost_, "{} cannot be used in a process forked after it was opened; start processes with 'spawn'", name_);
}

std::shared_ptr<Stream> Device::create_stream() {
  require_usable();
  return enlist(std::make_shared<Stream>(*this, *driver_));
}

std::shared_ptr<Stream> Device::borrow_stream(driver::Queue queue) {
  require_usable();
  require<DeviceError>(can_share() && !is_host(), "Stream: {} cannot run on another library's stream; leave it out",
                       name_);
  return enlist(std::make_shared<Stream>(*this, *driver_, queue));
}

std::shared_ptr<Stream> Device::enlist(std::shared_ptr<Stream> stream) {
  const auto held = lock();
  append_weakly(streams_, stream);
  return stream;
}

void Device::synchronize() {
  auto held = lock();
  const std::vector<std::weak_ptr<Stream>> streams = streams_;
  held.unlock();
  for (const std::weak_ptr<Stream>& weak : streams) {
    if (const auto stream = weak.lock()) stream->synchronize();
  }
}

void Device::await_other_threads(std::chrono::steady_clock::time_point deadline) {
  while (!std::unique_lock(mutex_, std::try_to_lock) && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void Device::finish_before_exit() noexcept try {
  report_deferred_errors();
  if (is_host()) compiler_->background().finish();
  if (driver_->info().must_be_idle_at_exit) synchronize();
} catch (const std::exception&) {
  return;  // Nothing is left to read what the failed work wrote.
}

void Device::report_deferred_errors() {
  if (const auto held = try_lock(); !held || is_lost_ || deferred_errors == nullptr) return;
  // It needs a new thread: it may evaluate, and the exit has destroyed the calling thread's thread-local state.
  std::async(std::launch::async, [&] {
    const interrupts::Mask nothing(0);
    if (const auto held = try_lock()) deferred_errors->report_all();
  }).wait();
}

void Device::raise_deferred_errors(uint64_t ended_threads) {
  pool_.return_finished_loans();
  auto held = lock();
  if (deferred_errors != nullptr && !is_lost_) deferred_errors->settle(held, ended_threads);
}

std::shared_ptr<ReplayBuffers> Device::create_replay_buffers() {
  auto buffers = std::make_shared<ReplayBuffers>();
  append_weakly(replay_buffers_, buffers);
  return buffers;
}

bool Device::drop_replay_buffers() {
  const auto held = lock();
  bool has_dropped = false;
  for (const std::weak_ptr<ReplayBuffers>& weak : replay_buffers_) {
    const std::shared_ptr<ReplayBuffers> each = weak.lock();
    if (each == nullptr || each->buffers.empty()) continue;
    each->buffers.clear();
    has_dropped = true;
  }
  return has_dropped;
}

bool Device::make_room() {
  const auto held = lock();
  if (drop_replay_buffers()) return true;
  std::unique_lock listing(list_mutex);
  PendingResults* const pending = pending_results.get();
  listing.unlock();
  return pending != nullptr && pending->give_way(*this);
}

std::shared_ptr<Buffer> Device::allocate(int64_t bytes, const Stream& stream) {
  require_usable();
  if (Tape* dry = Tape::dry_on(*this)) return dry->placeholder(bytes);
  std::shared_ptr<Buffer> buffer;
  while (buffer == nullptr) {
    try {
      buffer = std::make_shared<Buffer>(pool_, bytes, stream);
    } catch (const OutOfMemoryError&) {
      if (bytes > capacity() || !make_room()) throw;
    }
  }
  if (Tape* tape = Tape::running_on(*this)) tape->adopt(*buffer);
  return buffer;
}

std::shared_ptr<Buffer> Device::borrow(Loan loan, Stream& stream) {
  auto buffer = std::make_shared<Buffer>(pool_, std::move(loan));
  const auto held = lock();
  buffer->after_access(stream.mark(), true);
  return buffer;
}

std::shared_ptr<Buffer> Device::upload(std::span<const std::byte> bytes, Stream& stream) {
  const Tape::Scope as_a_constant(nullptr);
  auto buffer = allocate(std::ssize(bytes), stream);
  auto held = lock();
  buffer->before_access(stream, true);
  held.unlock();
  driver_->upload(stream.queue(), buffer->memory(), bytes);
  held.lock();
  buffer->after_access(stream.mark(), true);
  return buffer;
}

void Device::download(std::span<std::byte> to, const Buffer& from, int64_t offset) {
  require_usable();
  require_readable(from);
  from.last_write().stream->download(to, from.memory(), offset);
  pool_.return_finished_loans();
}

Runnable Device::find_kernel(const Launch& launch) {
  require_usable();
  require_stack();
  std::shared_ptr<CachedKernel> kernel = kernels_.find(launch.key);
  if (kernel == nullptr) {
    if (kernels_.is_full()) {
      synchronize();
      kernels_.make_room();
    }
    ir::Kernel built = launch.build(launch);
    invariant(!target_.is_gpu() || built.dynamic_bytes() == 0 || built.shared_bytes() <= target_.shared_bytes,
              "kernel {} needs {} bytes of shared memory, which {} does not have", built.name, built.shared_bytes(),
              name_);
    kernel = kernels_.add(launch.key, std::move(built));
  }
  driver::Module* const module = kernel->module.get();
  return {std::move(kernel), module};
}

Runnable Device::prepare(const Launch& launch) {
  Runnable kernel = find_kernel(launch);
  if (Tape::dry_on(*this) == nullptr) compiler_->prepare(std::array{Compiler::Use{&kernel, &launch}});
  return kernel;
}

}  // namespace isobit::runtime
