#include "runtime/memory.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "base/check.h"
#include "base/platform.h"
#include "runtime/profiler.h"

namespace isobit::runtime {
namespace {

/// There are sixteen sizes for each power of two, so that nearby requests share blocks and waste at most a sixteenth.
int64_t size_class(int64_t bytes) { return round_up(bytes, std::max<int64_t>(floor_pow2(bytes) / 16, 256)); }

/// The pool keeps at most this fraction of its limit idle, or the one block that was freed last.
constexpr int idle_share = 4;
constexpr int blocks_searched = 8;
constexpr int64_t overdraft_bytes = 256 << 10;

}  // namespace

bool MemoryBlock::is_busy_elsewhere(const Stream& stream) const {
  return std::ranges::any_of(uses, [&](const Mark& use) { return use.is_foreign_to(stream); });
}

MemoryBlock MemoryPool::take(int64_t bytes, const Stream& stream) {
  return_finished_loans();
  const int64_t capacity = size_class(bytes);
  const std::scoped_lock lock(mutex_);
  if (const auto [first, last] = idle_.equal_range(capacity); first != last) {
    auto chosen = std::prev(last);
    for (int tried = 1; tried < blocks_searched && chosen != first && chosen->second.is_busy_elsewhere(stream);
         ++tried) {
      --chosen;
    }
    idle_bytes_ -= capacity;
    busy_bytes_ += capacity;
    return std::move(idle_.extract(chosen).mapped());
  }

  // A host grants more than it has and kills the process later, so the limit is checked here.
  const int64_t room = std::max(limit(), raised_limit_) - busy_bytes_ - capacity;
  driver::Memory memory = nullptr;
  if (room >= 0) {
    shrink_to(room / 2);
    memory = driver_.allocate(capacity);
  }
  if (room >= 0 && memory == nullptr) {
    shrink_to(0);
    memory = driver_.allocate(capacity);
  }
  const bool is_past_users_limit = room < 0 && limit() < driver_.info().capacity;
  require<OutOfMemoryError>(
      memory != nullptr,
      "out of memory on {}: cannot allocate {} bytes, with {} of {} in use by isobit; free some arrays{}", device_name_,
      bytes, busy_bytes_, limit(),
      is_past_users_limit ? ", or raise the limit with set_memory_limit" : " or work on slices");
  busy_bytes_ += capacity;
  return {memory, capacity};
}

void MemoryPool::give_back(MemoryBlock block) noexcept {
  if (is_abandoned_) return;
  const int64_t capacity = block.capacity;
  const std::scoped_lock lock(mutex_);
  busy_bytes_ -= capacity;
  const int64_t room = limit() - busy_bytes_;
  if (capacity > room) return driver_.release(block.memory, capacity);
  // Make room first: the block just freed is the likeliest to be wanted again.
  shrink_to(std::max<int64_t>(std::min(limit() / idle_share, room) - capacity, 0));
  idle_bytes_ += capacity;
  idle_.emplace(capacity, std::move(block));
}

void MemoryPool::set_limit(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = std::min(bytes, driver_.info().capacity);
  shrink_to(std::clamp<int64_t>(limit() - busy_bytes_, 0, limit() / idle_share));
}

int64_t MemoryPool::release_idle() {
  if (is_abandoned_) return 0;
  const std::scoped_lock lock(mutex_);
  const int64_t bytes = idle_bytes_;
  shrink_to(0);
  return bytes;
}

MemoryPool::Overdraft::Overdraft(MemoryPool& pool) : pool_(pool) {
  const std::scoped_lock lock(pool_.mutex_);
  outer_ = std::exchange(pool_.raised_limit_, std::max(pool_.limit(), pool_.busy_bytes_) + overdraft_bytes);
}

MemoryPool::Overdraft::~Overdraft() {
  const std::scoped_lock lock(pool_.mutex_);
  pool_.raised_limit_ = outer_;
}

void MemoryPool::return_loan(std::span<const Mark> uses, std::function<void()> on_return) noexcept {
  return_finished_loans();
  EndedLoan loan{{}, std::move(on_return)};
  try {
    for (const Mark& use : uses) {
      if (!is_abandoned_ && !use.stream->is_known_done(use.ticket))
        loan.uses.push_back(driver_.record(use.stream->queue()));
    }
  } catch (const Error&) {
    // The device has failed, or a borrowed stream is gone.
    wait_for_all();
    loan.uses.clear();
  }
  if (loan.uses.empty()) return loan.on_return();
  const std::scoped_lock lock(mutex_);
  loans_.push_back(std::move(loan));
  has_loans_ = true;
}

void MemoryPool::return_loans(bool waits) noexcept {
  while (!is_abandoned_) {
    std::unique_lock lock(mutex_);
    if (loans_.empty() || !(waits || std::ranges::all_of(loans_.front().uses, &driver::Event::is_done))) return;
    const EndedLoan loan = std::move(loans_.front());
    loans_.pop_front();
    has_loans_ = !loans_.empty();
    lock.unlock();
    if (waits) std::ranges::for_each(loan.uses, &driver::Event::wait);
    loan.on_return();
  }
}

void MemoryPool::shrink_to(int64_t idle_bytes) noexcept {
  while (idle_bytes_ > idle_bytes) {
    const auto largest = idle_.extract(std::prev(idle_.end()));
    driver_.release(largest.mapped().memory, largest.key());
    idle_bytes_ -= largest.key();
  }
}

std::shared_ptr<std::byte> allocate_host(std::size_t bytes) {
  void* memory = platform::allocate(bytes);
  require<OutOfMemoryError>(memory != nullptr, "out of memory on the host: cannot allocate {} bytes for a copy", bytes);
  return {static_cast<std::byte*>(memory), [bytes](std::byte* done) { platform::release(done, bytes); }};
}

Buffer::Buffer(MemoryPool& pool, int64_t bytes, const Stream& stream)
    : pool_(pool), bytes_(bytes), block_(pool.take(bytes, stream)) {
  counters.count_allocation(bytes);
}

Buffer::Buffer(MemoryPool& pool, Loan loan)
    : pool_(pool),
      bytes_(loan.bytes),
      block_{loan.memory, loan.bytes},
      loan_(std::make_unique<const Loan>(std::move(loan))),
      is_shared_(true) {}

Buffer::~Buffer() {
  if (loan_ != nullptr) {
    if (loan_->on_return) pool_.return_loan(block_.uses, loan_->on_return);
    return;
  }
  if (block_.memory == nullptr) return;
  // Another library may have work in flight on it, on streams that no mark names.
  if (is_shared_) pool_.wait_for_all();
  counters.live_bytes -= bytes_;
  pool_.give_back(std::move(block_));
}

bool Buffer::overlaps(const Buffer& other) const {
  if (!is_shared_ || !other.is_shared_) return this == &other;
  const auto start = std::bit_cast<int64_t>(memory());
  const auto other_start = std::bit_cast<int64_t>(other.memory());
  return start < other_start + other.bytes_ && other_start < start + bytes_;
}

void Buffer::before_access(Stream& stream, bool writes) {
  // Each mark keeps its stream alive, so their number is bounded. An access that waits for the oldest replaces it.
  constexpr std::size_t most_marks = 32;
  if (block_.uses.size() >= most_marks) {
    stream.wait_for(block_.uses.front());
    block_.uses.erase(block_.uses.begin());
  }
  if (!writes) return stream.wait_for(last_write_);
  for (const Mark& use : block_.uses) stream.wait_for(use);
}

void Buffer::after_access(const Mark& mark, bool writes) {
  // A write has waited for every earlier use, so it stands for them all.
  std::erase_if(block_.uses, [&](const Mark& use) { return writes || !use.is_foreign_to(*mark.stream); });
  block_.uses.push_back(mark);
  if (writes) last_write_ = mark;
}

}  // namespace isobit::runtime
