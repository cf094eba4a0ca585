#include "isobit/compile.h"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "base/check.h"
#include "bridge/trace.h"
#include "transforms/captures.h"

namespace isobit {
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
