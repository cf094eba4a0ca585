#include "isobit/compile.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "base/check.h"
#include "bridge/trace.h"
#include "graph/node.h"

namespace isobit {
namespace {

/// The traces that have captured each array. The mutex also guards each Captures' own list.
struct Captors {
  std::mutex mutex;
  std::map<const Array*, std::set<ops::Captures*>> of;
};

/// It is never destroyed, since static arrays use it in their destructors.
Captors& captors() {
  static auto* const all = new Captors;
  return *all;
}

thread_local ops::Captures* noting_captures = nullptr;

bool is_from_outside(const std::shared_ptr<const graph::Ref>& value) {
  return noting_captures != nullptr && value != nullptr && value->node->tape != runtime::Tape::current_serial();
}

}  // namespace

/// The Array objects from outside that a C++ function uses while it is traced. They report when they are assigned to or
/// destroyed, so a call has only one flag to check.
class ops::Captures : Immovable {
 public:
  Captures() = default;
  ~Captures() {
    finish();
    const std::scoped_lock held(captors().mutex);
    while (!arrays_.empty()) remove(arrays_.begin()->first);
  }

  /// While it lives, each array that the calling thread uses is noted if its value is older than the running tape.
  class Scope : Immovable {
   public:
    explicit Scope(Captures& captures) {
      noting_captures = &captures;
      ++Array::running_traces;
    }
    ~Scope() {
      --Array::running_traces;
      noting_captures = nullptr;
    }
  };

  /// Call it once the function's own arrays are gone, since those that remain are the captured ones. If the function
  /// has updated any, they get their old values back, and the result is false.
  bool finish() {
    // Dropping a value may call a user's deleter, so that waits until the lock is released.
    std::vector<std::shared_ptr<const graph::Ref>> undone;
    const std::scoped_lock held(captors().mutex);
    is_finished_ = true;
    for (auto& [x, update] : arrays_) {
      if (update.array != nullptr)
        undone.push_back(std::exchange(std::exchange(update.array, nullptr)->impl_, std::move(update.old_value)));
    }
    return undone.empty();
  }

  bool are_current() const { return !has_changed_; }

  bool contains(const Array& x) const {
    if (!x.is_captured_) return false;
    const std::scoped_lock held(captors().mutex);
    return arrays_.contains(&x);
  }

 private:
  friend class isobit::Array;

  struct FirstUpdate {
    Array* array = nullptr;
    std::shared_ptr<const graph::Ref> old_value{};
  };

  FirstUpdate& add(const Array& x) {
    captors().of[&x].insert(this);
    x.is_captured_ = true;
    return arrays_[&x];
  }

  void remove(const Array* x) {
    const auto found = captors().of.find(x);
    found->second.erase(this);
    if (found->second.empty()) captors().of.erase(found);
    arrays_.erase(x);
  }

  /// Each captured array, with the function's first update of it, if there was one.
  std::map<const Array*, FirstUpdate> arrays_;
  bool is_finished_ = false;
  std::atomic<bool> has_changed_ = false;
};

void Array::note_read() const {
  if (!is_from_outside(impl_)) return;
  const std::scoped_lock held(captors().mutex);
  noting_captures->add(*this);
}

void Array::note_change() noexcept {
  const bool is_traced = is_from_outside(impl_);
  if (!is_traced && !is_captured_) return;
  const std::scoped_lock held(captors().mutex);
  if (is_traced) {
    if (ops::Captures::FirstUpdate& first = noting_captures->add(*this); first.array == nullptr) first = {this, impl_};
  }
  const auto found = captors().of.find(this);
  if (found == captors().of.end()) {
    is_captured_ = false;
    return;
  }
  for (ops::Captures* captures : found->second) {
    if (captures != noting_captures) captures->has_changed_ = true;
  }
}

void Array::note_end() const noexcept {
  std::vector<ops::Captures::FirstUpdate> ended;
  const std::scoped_lock held(captors().mutex);
  const auto found = captors().of.extract(this);
  if (found.empty()) return;
  for (ops::Captures* captures : found.mapped()) {
    if (captures->is_finished_) captures->has_changed_ = true;
    ended.push_back(std::move(captures->arrays_.extract(this).mapped()));
  }
}

namespace {

struct WatchedTrace {
  bridge::Trace trace;
  std::shared_ptr<const ops::Captures> captures;
};

WatchedTrace watched_trace(const ArrayFunction& function, const std::vector<Array>& arguments) {
  const auto captures = std::make_shared<ops::Captures>();
  const auto watched = [&](std::vector<Array>& own) {
    const ops::Captures::Scope noting(*captures);
    return function(own);
  };
  bridge::Trace trace(watched, arguments);
  require<TypeError>(captures->finish(),
                     "compile: the function updates an array that it has captured, which a replay would not; pass the "
                     "array as an argument");
  return {std::move(trace), captures};
}

/// The latest traces of one function. Threads may share it.
class TraceTable {
 public:
  WatchedTrace find(const ArrayFunction& function, const std::vector<Array>& arguments) {
    // Each trace keeps its temporaries, so calls with ever new shapes must not pile traces up.
    constexpr std::size_t most_traces = 64;
    const std::string key = bridge::signature(arguments);
    const std::scoped_lock held(mutex_);
    if (const auto found = by_signature_.find(key); found != by_signature_.end()) {
      if (found->second.captures->are_current()) return found->second;
      by_signature_.erase(found);
      std::erase(oldest_first_, key);
    }
    WatchedTrace fresh = watched_trace(function, arguments);
    by_signature_.emplace(key, fresh);
    oldest_first_.push_back(key);
    if (oldest_first_.size() > most_traces) {
      by_signature_.erase(oldest_first_.front());
      oldest_first_.pop_front();
    }
    return fresh;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, WatchedTrace> by_signature_;
  std::deque<std::string> oldest_first_;
};

}  // namespace

ArrayFunction compile(ArrayFunction function) {
  return [function = std::move(function), traces = std::make_shared<TraceTable>()](std::vector<Array>& arguments) {
    if (bridge::Trace::is_running()) return function(arguments);
    const WatchedTrace found = traces->find(function, arguments);
    require<TypeError>(
        std::ranges::none_of(found.trace.updated(), [&](int i) { return found.captures->contains(arguments[i]); }),
        "compile: the function updates an argument that it has also captured; use the argument in both places");
    std::optional<std::vector<Array>> results = found.trace.replay(arguments, 1);
    return results ? *std::move(results) : function(arguments);
  };
}

}  // namespace isobit
