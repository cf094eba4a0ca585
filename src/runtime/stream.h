#pragma once

#include <atomic>
#include <memory>

#include "driver/driver.h"

namespace isobit::runtime {

class Device;
class Stream;

/// A point in a stream: everything submitted up to and including work number `ticket`.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t ticket = 0;

  /// Whether work on `other` would have to wait for it.
  bool is_foreign_to(const Stream& other) const;
};

/// A driver's queue that numbers its work. Except for waiting and copying, it is used under the device's lock.
class Stream : public std::enable_shared_from_this<Stream>, Immovable {
 public:
  Stream(Device& device, driver::Driver& driver) : device_(device), driver_(driver), queue_(driver.create_queue()) {}
  /// Wraps a queue that the caller owns.
  Stream(Device& device, driver::Driver& driver, driver::Queue borrowed)
      : device_(device), driver_(driver), queue_(borrowed), is_borrowed_(true) {}
  ~Stream();

  Device& device() const { return device_; }
  driver::Queue queue() const { return queue_; }

  /// Stops using a borrowed queue. Marks and pending ops may outlive it, so the default queue takes its place.
  void give_back() noexcept;

  /// Numbers the work just given to the queue.
  Mark mark();
  /// Orders later work on this stream after `mark`.
  void wait_for(const Mark& mark);
  void synchronize();
  void upload(driver::Memory to, int64_t offset, std::span<const std::byte> from) {
    driver_.upload_at(queue_, to, offset, from);
  }
  /// Copies to the host after the work so far, and so also waits for it.
  void download(std::span<std::byte> to, driver::Memory from, int64_t offset);
  bool is_known_done(uint64_t ticket) const { return ticket <= done_; }

 private:
  Device& device_;
  driver::Driver& driver_;
  std::atomic<driver::Queue> queue_;
  bool is_borrowed_ = false;
  std::atomic<uint64_t> submitted_ = 0;
  std::atomic<uint64_t> done_ = 0;
  /// The last wait, so that reading the same inputs again adds no event.
  std::weak_ptr<Stream> awaited_;
  uint64_t awaited_ticket_ = 0;
};

}  // namespace isobit::runtime
