#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "driver/driver.h"
#include "runtime/stream.h"

namespace isobit::runtime {

/// Memory from the driver, with its last use on each stream. The marks stay with it in the pool, for its next owner.
struct MemoryBlock {
  driver::Memory memory = nullptr;
  int64_t capacity = 0;
  std::vector<Mark> uses{};

  bool is_busy_elsewhere(const Stream& stream) const;
};

/// Keeps freed blocks for reuse: a fresh one costs page faults on a CPU, and a stall on a GPU.
class MemoryPool {
 public:
  MemoryPool(driver::Driver& driver, std::string device_name)
      : driver_(driver), device_name_(std::move(device_name)), limit_(driver.info().capacity) {}

  /// Prefers a block that `stream` can use without waiting. Throws OutOfMemoryError.
  MemoryBlock take(int64_t bytes, const Stream& stream);
  void give_back(MemoryBlock block) noexcept;

  /// The limit covers busy and idle blocks together. It is never above the device's capacity.
  int64_t limit() const { return limit_.load(std::memory_order_relaxed); }
  void set_limit(int64_t bytes);
  /// Gives every idle block to the driver, and returns their bytes.
  int64_t release_idle();

  /// While it lives, the pool lends a little past its limit, for small results that free memory or tell of an error.
  class Overdraft : Immovable {
   public:
    explicit Overdraft(MemoryPool& pool);
    ~Overdraft();

   private:
    MemoryPool& pool_;
    int64_t outer_ = 0;
  };

  /// Calls `on_return` once the work behind the marks is done, and does not wait for that.
  void return_loan(std::span<const Mark> uses, std::function<void()> on_return) noexcept;
  /// Calls `on_return` for each loan whose work has finished since.
  void return_finished_loans() {
    if (has_loans_.load(std::memory_order_relaxed)) return_loans(false);
  }
  /// Does the same for all loans, and waits for their work.
  void return_all_loans() { return_loans(true); }

  /// Waits until no library has work in flight on the device.
  void wait_for_all() noexcept {
    if (!is_abandoned_) driver_.synchronize_all();
  }

  std::mutex& mutex() { return mutex_; }
  /// From now on, blocks that are given back are forgotten: the driver can no longer be called.
  void abandon() { is_abandoned_ = true; }

 private:
  struct EndedLoan {
    std::vector<std::unique_ptr<driver::Event>> uses;
    std::function<void()> on_return;
  };

  void shrink_to(int64_t idle_bytes) noexcept;
  void return_loans(bool waits) noexcept;

  driver::Driver& driver_;
  std::string device_name_;
  std::atomic<int64_t> limit_;
  std::mutex mutex_;
  /// They are sorted by capacity, and the most recently freed comes last.
  std::multimap<int64_t, MemoryBlock> idle_;
  int64_t idle_bytes_ = 0;
  int64_t busy_bytes_ = 0;
  /// The limit during an overdraft, and otherwise 0.
  int64_t raised_limit_ = 0;
  /// The oldest comes first.
  std::deque<EndedLoan> loans_;
  std::atomic<bool> has_loans_ = false;
  bool is_abandoned_ = false;
};

/// Allocates host memory outside any memory pool, for a copy to or from a device. Throws OutOfMemoryError.
std::shared_ptr<std::byte> allocate_host(std::size_t bytes);

/// Memory that belongs to the caller.
struct Loan {
  driver::Memory memory;
  int64_t bytes;
  bool is_read_only;
  /// If set, it is called once the device has finished with the memory.
  std::function<void()> on_return{};
};

/// Device memory that holds an array. Its marks are used under the device's lock.
class Buffer : public std::enable_shared_from_this<Buffer>, Immovable {
 public:
  Buffer(MemoryPool& pool, int64_t bytes, const Stream& stream);
  Buffer(MemoryPool& pool, Loan loan);
  /// It has no memory; see Tape::placeholder.
  Buffer(MemoryPool& pool, int64_t bytes) : pool_(pool), bytes_(bytes) {}
  ~Buffer();

  driver::Memory memory() const { return block_.memory; }
  int64_t bytes() const { return bytes_; }
  const Mark& last_write() const { return last_write_; }
  bool is_busy_elsewhere(const Stream& stream) const { return block_.is_busy_elsewhere(stream); }

  /// Whether it is shared with code outside isobit, which can read and write it.
  bool is_shared() const { return is_shared_; }
  void become_shared() { is_shared_ = true; }
  bool is_read_only() const { return loan_ != nullptr && loan_->is_read_only; }
  bool overlaps(const Buffer& other) const;

  /// Makes `stream` wait for whatever conflicts with the access.
  void before_access(Stream& stream, bool writes);
  void after_access(const Mark& mark, bool writes);

 private:
  MemoryPool& pool_;
  int64_t bytes_;
  MemoryBlock block_;
  Mark last_write_;
  std::unique_ptr<const Loan> loan_;
  std::atomic<bool> is_shared_ = false;

  friend class Tape;
  uint64_t tape_ = 0;
  int slot_ = 0;
};

}  // namespace isobit::runtime
