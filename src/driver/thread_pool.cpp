#include "driver/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <vector>

#include "base/interrupts.h"
#include "base/platform.h"

namespace isobit::driver {
namespace {

using Work = std::function<void(int64_t, int64_t)>;

/// Waking a sleeping thread costs about as much as this, so spinning longer would waste more than it saves.
constexpr std::chrono::microseconds spin_time{200};

void spin_until(auto is_done) {
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  while (!is_done() && std::chrono::steady_clock::now() < deadline) platform::relax();
}

/// Each seat starts on a share of its own, so that a repeated launch finds its data in the same core's cache.
class Job {
 public:
  Job(int64_t count, int threads, const Work& work) : shares_(threads), work_(work) {
    for (int seat = 0; seat < threads; ++seat) {
      shares_[seat].next = std::min(count, ceil_div(count, int64_t{threads}) * seat);
      shares_[seat].end = std::min(count, ceil_div(count, int64_t{threads}) * (seat + 1));
    }
  }

  void help(int seat) noexcept {
    const int seats = length(shares_);
    const interrupts::Mask as_the_caller(unmasked_);
    try {
      for (int step = 0; seat < seats && step < seats; ++step) drain(shares_[(seat + step) % seats]);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  /// Takes shrinking ranges: long ones stream well, and short ones at the end even out the finish.
  void drain(Share& share) const {
    for (int64_t first = share.next; first < share.end && !failed_;) {
      const int64_t last = first + ceil_div(share.end - first, int64_t{4});
      if (!share.next.compare_exchange_weak(first, last)) continue;
      work_(first, last);
      first = share.next;
    }
  }

  std::vector<Share> shares_;
  const Work& work_;
  interrupts::Causes unmasked_ = interrupts::unmasked();
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

/// Never destroyed: its threads sleep until the process ends.
class ThreadPool {
 public:
  void run(int64_t count, int threads, const Work& work) {
    threads = std::min(threads, cores_.load());
    Job job(count, threads, work);
    const std::scoped_lock one_job(turn_);
    grow(threads - 1);
    {
      const std::scoped_lock lock(mutex_);
      job_ = &job;
      ++posted_;
    }
    posting_.notify_all();
    job.help(0);

    job_ = nullptr;
    spin_until([&] { return helping_ == 0; });
    for (int left = helping_; left != 0; left = helping_) helping_.wait(left);
    job.rethrow_failure();
  }

 private:
  void grow(int workers) {
    while (workers_ < workers && platform::start_thread([this, seat = workers_ + 1] { serve(seat); })) ++workers_;
    // If the system allows no more threads, fewer give the same result.
    if (workers_ < workers) cores_ = workers_ + 1;
  }

  [[noreturn]] void serve(int seat) {
    const platform::DefaultFloatMode float_mode;
    for (uint64_t seen = 0;;) {
      const auto has_news = [&] { return posted_ != seen; };
      spin_until(has_news);
      if (!has_news()) {
        std::unique_lock lock(mutex_);
        posting_.wait(lock, has_news);
      }
      seen = posted_;
      // Counting itself in before looking keeps the job alive for as long as this thread can see it.
      ++helping_;
      if (Job* job = job_; job != nullptr) job->help(seat);
      if (--helping_ == 0) helping_.notify_one();
    }
  }

  std::atomic<int> cores_ = platform::allowed_cores();
  std::mutex turn_;
  int workers_ = 0;

  std::mutex mutex_;
  std::condition_variable posting_;
  std::atomic<uint64_t> posted_ = 0;
  std::atomic<Job*> job_ = nullptr;
  std::atomic<int> helping_ = 0;
};

ThreadPool& pool() {
  static ThreadPool* current = [] {
    // A child has none of the threads, and perhaps a locked mutex, so it abandons the pool.
    platform::around_fork(nullptr, nullptr, [] { current = new ThreadPool; });
    return new ThreadPool;
  }();
  return *current;
}

}  // namespace

void parallel_for(int64_t count, int threads, const Work& work) {
  if (count == 1 || threads == 1) return work(0, count);
  pool().run(count, static_cast<int>(std::min<int64_t>(threads, count)), work);
}

}  // namespace isobit::driver
