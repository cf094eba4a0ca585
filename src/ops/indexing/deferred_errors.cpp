#include "ops/indexing/deferred_errors.h"

#include <algorithm>
#include <array>
#include <list>
#include <utility>

#include "base/check.h"
#include "base/threads.h"
#include "graph/evaluate.h"
#include "graph/record.h"
#include "math/indices.h"

namespace isobit::ops {
namespace {

/// Reading outcomes takes a wait for each array, so this many arrays of one size are stacked into one.
constexpr int stacked_together = 8;
/// Arrays with more elements than this are not stacked.
constexpr int largest_stacked = 64;
/// A thread waits for the outcomes when its queue has this many arrays, or when this many ended threads left queues.
constexpr int most_unread = 32;
/// Past this many errors, one from a line that has an error already is only counted.
constexpr int most_separate_errors = 16;

thread_local TracedStores* traced_stores = nullptr;

/// Stacks parts of one size. This takes one kernel, where a `concat` would take a launch for each part.
StoreFaults stack_faults(std::span<const StoreFaults> parts) {
  runtime::Device& device = parts[0].faults.node->device;
  const Shape shape{length(parts), length(parts[0].sites)};
  const auto in_every_row = [&](const StoreFaults& part) {
    return graph::Ref{part.faults.node, {shape, {0, 1}, part.faults.view.offset}};
  };
  const graph::Ref rows{graph::positions(shape[0], device, int32).node, {shape, {1, 0}}};
  StoreFaults all{in_every_row(parts[0]), parts[0].sites};
  for (int row = 1; row < length(parts); ++row) {
    const graph::Ref number{graph::constant({}, int32, {static_cast<uint64_t>(row)}, device).node, {shape, {0, 0}}};
    graph::Ref is_row = graph::apply(math::find_op("equal"), {rows, number}, bool_);
    all.faults = graph::apply(math::find_op("where"), {std::move(is_row), in_every_row(parts[row]), all.faults},
                              math::fault_dtype);
    all.sites.insert(all.sites.end(), parts[row].sites.begin(), parts[row].sites.end());
  }
  return all;
}

struct FailedStore {
  std::shared_ptr<const StoreSite> site;
  /// See math::fault_dtype.
  std::array<uint64_t, 2> fault;
  int64_t repeats = 0;

  [[noreturn]] void raise(int waiting) const {
    std::string rest = "; the store changed nothing";
    if (!site->location.empty()) rest += "\n  at " + site->location;
    if (repeats > 0) rest += fmt::format("\n  Later stores there that failed too: {}.", repeats);
    if (waiting > 0) rest += fmt::format("\n  Errors of other stores, which the next reads raise: {}.", waiting);
    math::IndexedAxis::from_word(fault[0]).refuse(site->op, fault[1], rest);
  }
};

/// One thread's stores on one device.
struct ErrorQueue {
  std::shared_ptr<ThreadIdentity> thread;
  std::vector<StoreFaults> unread{};
  std::vector<FailedStore> failed{};

  bool is_empty() const { return unread.empty() && failed.empty(); }

  /// Launches the outcomes one by one. Evaluating them together would compile another kernel for each count of them.
  void launch() const {
    const runtime::Tape::Scope paused(nullptr);
    for (const StoreFaults& stores : unread) graph::evaluate(stores.faults);
  }

  /// Waits for the outcomes, which have been launched. Those that a failing device cannot tell are dropped.
  void read() {
    const runtime::Tape::Scope paused(nullptr);
    for (const StoreFaults& stores : std::exchange(unread, {})) {
      const graph::Node& node = *stores.faults.node;
      std::vector<std::array<uint64_t, 2>> faults(stores.sites.size());
      node.device.download(std::as_writable_bytes(std::span(faults)), *node.buffer,
                           (node.offset + stores.faults.view.offset) * itemsize(node.dtype));
      for (int i = 0; i < length(faults); ++i) {
        if (faults[i][0] != 0) add({stores.sites[i], faults[i]});
      }
    }
  }

  void add(FailedStore store) {
    const auto same_line = std::ranges::find(failed.rbegin(), failed.rend(), store.site->location,
                                             [](const FailedStore& each) { return each.site->location; });
    if (length(failed) >= most_separate_errors && same_line != failed.rend()) {
      ++same_line->repeats;
    } else {
      failed.push_back(std::move(store));
    }
  }

  void stack_the_latest() {
    while (length(unread) >= stacked_together) {
      const auto latest = std::span(unread).last(stacked_together);
      const auto has_other_size = [&](const StoreFaults& each) { return each.sites.size() != latest[0].sites.size(); };
      if (length(latest[0].sites) > largest_stacked || std::ranges::any_of(latest, has_other_size)) return;
      launch();
      StoreFaults all = stack_faults(latest);
      graph::evaluate(all.faults);
      unread.resize(unread.size() - stacked_together);
      unread.push_back(std::move(all));
    }
  }
};

class ErrorQueues final : public runtime::DeferredErrors {
 public:
  /// The caller holds the device's lock.
  static ErrorQueues& of(runtime::Device& device) {
    if (device.deferred_errors == nullptr) device.deferred_errors = std::make_unique<ErrorQueues>();
    return static_cast<ErrorQueues&>(*device.deferred_errors);
  }

  ErrorQueue& own() {
    const auto found = std::ranges::find(queues_, calling_thread(), &ErrorQueue::thread);
    return found != queues_.end() ? *found : queues_.emplace_back(ErrorQueue{calling_thread()});
  }

  void make_room() {
    const runtime::Tape::Scope paused(nullptr);
    const auto is_abandoned = [](const ErrorQueue& queue) { return queue.thread->has_ended && !queue.unread.empty(); };
    if (std::ranges::count_if(queues_, is_abandoned) >= most_unread) {
      for (ErrorQueue& queue : queues_) {
        if (!is_abandoned(queue)) continue;
        queue.launch();
        queue.read();
      }
    }
    queues_.remove_if([](const ErrorQueue& queue) { return queue.is_empty(); });
    ErrorQueue& queue = own();
    queue.stack_the_latest();
    if (length(queue.unread) < most_unread) return;
    queue.launch();
    queue.read();
  }

  void settle(std::unique_lock<std::recursive_mutex>& held, uint64_t ended_threads) override {
    if (queues_.empty()) return;
    const auto is_due = [&](const ErrorQueue& queue) {
      return queue.thread == calling_thread() || (queue.thread->has_ended && (queue.thread->bit & ended_threads) != 0);
    };
    std::list<ErrorQueue> taken;
    const auto put_back = [&](std::list<ErrorQueue>* queues) {
      if (!held) held.lock();
      queues->remove_if([](const ErrorQueue& queue) { return queue.is_empty(); });
      queues_.splice(queues_.begin(), *queues);
    };
    const std::unique_ptr<std::list<ErrorQueue>, decltype(put_back)> whatever_happens(&taken, put_back);
    for (auto next = queues_.begin(); next != queues_.end();) {
      if (const auto queue = next++; is_due(*queue)) taken.splice(taken.end(), queues_, queue);
    }
    const bool are_launched = std::ranges::all_of(taken, try_launching);
    held.unlock();
    for (ErrorQueue& queue : taken) {
      if (are_launched) queue.read();
      if (queue.failed.empty()) continue;
      const FailedStore oldest = queue.failed.front();
      queue.failed.erase(queue.failed.begin());
      oldest.raise(length(queue.failed));
    }
  }

  void report_all() override {
    for (ErrorQueue& queue : std::exchange(queues_, {})) {
      if (try_launching(queue)) queue.read();
      for (const FailedStore& store : queue.failed) {
        try {
          store.raise(0);
        } catch (const IndexError& error) {
          warn_once(fmt::format("no read raised this error before the process ended: {}", error.what()));
        }
      }
    }
  }

 private:
  /// If there is no memory for the indices, the outcomes stay in the queue: their stores are yet to run too.
  static bool try_launching(ErrorQueue& queue) try {
    if (queue.unread.empty()) return true;
    const runtime::MemoryPool::Overdraft for_the_outcomes(queue.unread[0].faults.node->device.pool());
    queue.launch();
    return true;
  } catch (const OutOfMemoryError&) {
    return false;
  } catch (const DeviceError&) {
    queue.unread.clear();
    throw;
  }

  std::list<ErrorQueue> queues_;
};

}  // namespace

void make_room_for_errors(runtime::Device& device) {
  if (runtime::Tape::running_on(device) != nullptr) return;
  const auto held = device.lock();
  ErrorQueues::of(device).make_room();
}

void defer_errors(StoreFaults stores) {
  runtime::Device& device = stores.faults.node->device;
  if (traced_stores != nullptr && &traced_stores->device_ == &device) {
    traced_stores->stores_.push_back(std::move(stores));
    return;
  }
  const auto held = device.lock();
  ErrorQueues::of(device).own().unread.push_back(std::move(stores));
}

TracedStores::TracedStores(runtime::Device& device) : device_(device), outer_(std::exchange(traced_stores, this)) {}

TracedStores::~TracedStores() { traced_stores = outer_; }

StoreFaults TracedStores::take() {
  const std::vector<StoreFaults> stores = std::exchange(stores_, {});
  return stores.empty() ? StoreFaults() : stores.size() == 1 ? stores[0] : stack_faults(stores);
}

}  // namespace isobit::ops
