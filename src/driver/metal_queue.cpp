#include "driver/metal_queue.h"

#include "base/check.h"

namespace isobit::driver {
namespace {

using namespace objc;

constexpr int dispatches_per_batch = 32;
/// A queue blocks when 64 of its command buffers are unfinished.
constexpr std::size_t most_in_flight = 32;
constexpr Count status_completed = 4;

/// Waits for a committed command buffer, and says why it failed, if it did.
std::string finish(Id batch) {
  send<void>(batch, "waitUntilCompleted");
  if (send<Count>(batch, "status") == status_completed) return "";
  return "Metal failed while running kernels: " + objc::describe_error(send(batch, "error"));
}

void require_no(const std::string& failure) {
  if (!failure.empty()) throw DeviceError(failure);
}

}  // namespace

class MetalQueue::BatchWatch final : public Stopwatch {
 public:
  explicit BatchWatch(Owned batch) : batch_(std::move(batch)) {}

  Timing read() override {
    const objc::AutoreleasePool pool;
    require_no(finish(batch_.get()));
    const auto start = send<double>(batch_.get(), "GPUStartTime");
    return {start, send<double>(batch_.get(), "GPUEndTime") - start};
  }

 private:
  Owned batch_;
};

MetalQueue::MetalQueue(Id device) {
  const objc::AutoreleasePool pool;
  queue_ = Owned(send(device, "newCommandQueue"));
  progress_ = Owned(send(device, "newEvent"));
  require<DeviceError>(queue_ && progress_, "Metal cannot make another queue; use fewer streams");
}

MetalQueue::~MetalQueue() {
  const objc::AutoreleasePool pool;
  // An encoder must be ended before it is released.
  end_encoding();
  try {
    synchronize();
  } catch (const DeviceError&) {
    return;  // Nothing is left to read what the failed work wrote.
  }
}

Id MetalQueue::open_batch() {
  require_no(failure_);
  if (!batch_) {
    batch_ = Owned::retain(send(queue_.get(), "commandBuffer"));
    require<DeviceError>(static_cast<bool>(batch_), "Metal cannot make a command buffer");
    if (committed_ > 0) send<void>(batch_.get(), "encodeWaitForEvent:value:", progress_.get(), committed_);
  }
  return batch_.get();
}

void MetalQueue::end_encoding() {
  if (const Owned ended = std::move(encoder_)) send<void>(ended.get(), "endEncoding");
}

void MetalQueue::commit() {
  require_no(failure_);
  if (!batch_) return;
  end_encoding();
  send<void>(batch_.get(), "encodeSignalEvent:value:", progress_.get(), ++committed_);
  send<void>(batch_.get(), "commit");
  in_flight_.push_back(std::move(batch_));
  dispatches_ = 0;
  retire(most_in_flight);
}

void MetalQueue::retire(std::size_t most_left) {
  for (; !in_flight_.empty(); in_flight_.pop_front()) {
    Id oldest = in_flight_.front().get();
    if (in_flight_.size() <= most_left && send<Count>(oldest, "status") < status_completed) return;
    failure_ = finish(oldest);
    require_no(failure_);
  }
}

std::unique_ptr<Stopwatch> MetalQueue::add(const std::function<void(Id)>& encode, bool is_timed) {
  const objc::AutoreleasePool pool;
  const std::scoped_lock lock(mutex_);
  if (is_timed) commit();
  Id batch = open_batch();
  // Each dispatch of this kind of encoder sees what the earlier ones wrote.
  if (!encoder_) encoder_ = Owned::retain(send(batch, "computeCommandEncoder"));
  require<DeviceError>(static_cast<bool>(encoder_), "Metal cannot make a command encoder");
  encode(encoder_.get());
  auto stopwatch = is_timed ? std::make_unique<BatchWatch>(batch_) : nullptr;
  if (is_timed || ++dispatches_ == dispatches_per_batch) commit();
  return stopwatch;
}

void MetalQueue::submit() {
  const objc::AutoreleasePool pool;
  const std::scoped_lock lock(mutex_);
  if (batch_ && failure_.empty()) commit();
}

void MetalQueue::synchronize() {
  const objc::AutoreleasePool pool;
  std::unique_lock lock(mutex_);
  commit();
  const std::deque<Owned> awaited = in_flight_;
  // Other threads may add work meanwhile.
  lock.unlock();
  for (const Owned& batch : awaited) {
    if (!finish(batch.get()).empty()) break;
  }
  lock.lock();
  retire(SIZE_MAX);
}

void MetalQueue::wait_for(MetalQueue& other) {
  const objc::AutoreleasePool pool;
  const std::scoped_lock lock(mutex_, other.mutex_);
  other.commit();
  if (other.in_flight_.empty()) return;
  Id batch = open_batch();
  end_encoding();
  send<void>(batch, "encodeWaitForEvent:value:", other.progress_.get(), other.committed_);
  // If one of them fails, so has whatever follows here.
  for (const Owned& needed : other.in_flight_) {
    if (std::ranges::count(in_flight_, needed.get(), &Owned::get) == 0) in_flight_.push_back(needed);
  }
}

}  // namespace isobit::driver
