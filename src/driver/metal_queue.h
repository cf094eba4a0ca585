#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "driver/driver.h"
#include "driver/objc.h"

namespace isobit::driver {

/// A command queue whose work runs in order, in batches of dispatches. Any thread may use it.
/// Once a batch has failed, every later use throws: its results are lost, and so are all that follow from them.
class MetalQueue : Immovable {
 public:
  explicit MetalQueue(objc::Id device);
  /// Lets its work finish.
  ~MetalQueue();

  /// Gives a compute encoder to `encode`. Metal times whole command buffers, so timed work gets one of its own.
  std::unique_ptr<Stopwatch> add(const std::function<void(objc::Id encoder)>& encode, bool is_timed);
  /// Starts the open batch.
  void submit();
  void synchronize();
  void wait_for(MetalQueue& other);

 private:
  class BatchWatch;

  // These need the lock and a pool.
  objc::Id open_batch();
  void end_encoding();
  void commit();
  /// Forgets the batches that have finished, after waiting until at most `most_left` have not.
  void retire(std::size_t most_left);

  std::mutex mutex_;
  objc::Owned queue_;
  /// Batch number n waits until this is n - 1, and sets it to n. Metal itself lets command buffers overlap.
  objc::Owned progress_;
  uint64_t committed_ = 0;
  objc::Owned batch_;
  objc::Owned encoder_;
  int dispatches_ = 0;
  /// Committed batches, and those of other queues that they depend on.
  std::deque<objc::Owned> in_flight_;
  std::string failure_;
};

}  // namespace isobit::driver
