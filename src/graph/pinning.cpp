#include "graph/pinning.h"

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "base/check.h"
#include "base/threads.h"
#include "base/weak_lists.h"
#include "graph/evaluate.h"

namespace isobit::graph {
namespace {

/// A fused chain may have this many inputs that nobody else holds.
constexpr int tolerated_pins = 4;
/// The summaries of the latest operands stay pending, since more may come and share their kernels.
constexpr int spared_operands = 2;
/// Looking at a node again is paid for by this many bytes of new operands, which keeps the sweeps' share of time small.
constexpr int64_t bytes_per_visit = 16384;
/// When memory is short, only operands of this size are looked at.
constexpr int64_t least_freed_bytes = 16384;

using WeakNodes = std::vector<std::weak_ptr<Node>>;

thread_local int evaluations = 0;

/// Used under the device's list mutex.
struct WatchLists final : runtime::PendingResults {
  bool give_way(runtime::Device& device) override { return free_pinned_memory(device); }

  WeakNodes large;
  /// The operands of summaries, oldest first, and what has joined them since the last sweep.
  WeakNodes summarized;
  int new_count = 0;
  int64_t new_bytes = 0;
  int64_t visits = 0;
};

WatchLists& lists_of(runtime::Device& device) {
  if (device.pending_results == nullptr) device.pending_results = std::make_unique<WatchLists>();
  return static_cast<WatchLists&>(*device.pending_results);
}

SmallVector<Node*> pointers_to(const Nodes& nodes) {
  SmallVector<Node*> pointers;
  for (const std::shared_ptr<Node>& node : nodes) pointers.push_back(node.get());
  return pointers;
}

/// A tape must see the launches of its own nodes, and a write is launched by whoever began it.
bool may_run_early(const Node& node) { return node.tape == 0 && node.destination == nullptr; }

/// Returns whether it could. A result that fails stays pending, and raises when it is read.
bool try_evaluating(const Nodes& results) try {
  const runtime::Tape::Scope paused(nullptr);
  evaluate(pointers_to(results));
  return true;
} catch (const InternalError&) {
  throw;
} catch (const Error&) {
  return false;
}

/// The summaries of one operand, and what they pin.
struct Summaries {
  std::weak_ptr<Node> operand;
  Nodes results{};
  std::set<const Node*> pinned{};
  int visits = 0;

  /// Returns whether there are any. It leaves out those that go into something large, as a softmax's do, since they
  /// fuse with that.
  bool find_results() {
    const std::shared_ptr<Node> node = operand.lock();
    if (node == nullptr) return false;
    const auto is_small = [&](const std::shared_ptr<Node>& result) {
      ++visits;
      return result->bytes() <= node->bytes() / summary_share && may_run_early(*result);
    };
    // An operand that memory cannot hold may take for ever, and nobody has asked for it.
    if (node->bytes() <= node->device.capacity()) results = node->readers.pending();
    std::erase_if(results, std::not_fn(is_small));
    const bool has_any = !results.empty();
    node->is_summarized = has_any;
    std::erase_if(results, [&](const auto& result) { return !std::ranges::all_of(dependents(*result), is_small); });
    return has_any;
  }

  /// A pending node counts if other ops read it too, because it would be stored once their chain grew too long.
  void find_pinned() {
    const Subgraph graph(pointers_to(results));
    visits += graph.size();
    std::set<const Node*> seen;
    for (const Node* node : graph.nodes()) {
      for (const Ref& edge : node->operands) {
        const Node& below = *edge.node;
        if (below.bytes() < least_watched_bytes || !seen.insert(&below).second) continue;
        const bool takes_memory = below.buffer != nullptr || (below.is_op() && graph.is_held(below));
        if (takes_memory && holders(edge.node) == 0) pinned.insert(&below);
      }
    }
  }
};

void sweep(runtime::Device& device, const WeakNodes& operands) {
  std::vector<Summaries> all;
  std::set<const Node*> pinned;
  for (const std::weak_ptr<Node>& operand : operands) {
    Summaries found{operand};
    if (!found.find_results()) continue;
    found.find_pinned();
    pinned.insert(found.pinned.begin(), found.pinned.end());
    all.push_back(std::move(found));
  }
  {
    const std::scoped_lock held(device.list_mutex);
    WatchLists& lists = lists_of(device);
    WeakNodes kept;
    lists.visits = 0;
    for (const Summaries& each : all) {
      kept.push_back(each.operand);
      if (each.pinned.empty()) lists.visits += each.visits;
    }
    lists.summarized.insert(lists.summarized.begin(), kept.begin(), kept.end());
  }
  if (length(pinned) <= tolerated_pins) return;
  // One by one, so that a pending chain of steps holds one array at a time.
  for (int i = 0; i < length(all) - spared_operands; ++i) {
    if (!all[i].pinned.empty()) try_evaluating(std::exchange(all[i].results, {}));
  }
}

/// The nearest results that arrays hold, or that are small: once they are stored, nothing needs `node`. Empty if one
/// may not run.
Nodes results_over(Node& node) {
  Nodes reached;
  Nodes results;
  std::set<const Node*> seen;
  const auto reach_readers = [&](Node& of) {
    for (std::shared_ptr<Node>& reader : of.readers.pending()) {
      if (seen.insert(reader.get()).second) reached.push_back(std::move(reader));
    }
  };
  reach_readers(node);
  for (int next = 0; next < length(reached); ++next) {
    const std::shared_ptr<Node> reader = std::move(reached[next]);
    if (!may_run_early(*reader) || reader->bytes() > node.device.capacity()) return {};
    if (reader->bytes() <= node.bytes() / summary_share || other_holders(reader) > 0) {
      results.push_back(reader);
    } else {
      reach_readers(*reader);
    }
  }
  return results;
}

/// How many bytes evaluating the results would free, less those that they would take.
int64_t gain_from(const Nodes& results) {
  int64_t gain = 0;
  for (const std::shared_ptr<Node>& result : results) gain -= result->bytes();
  const Subgraph graph(pointers_to(results));
  for (const Node* node : graph.nodes()) {
    if (node->buffer.use_count() == 1 && !node->buffer->is_shared() && !graph.is_held(*node))
      gain += node->buffer->bytes();
  }
  return gain;
}

}  // namespace

void watch(const std::shared_ptr<Node>& operand, const Node& op) {
  if (op.tape != 0) return;
  const bool is_large = operand->bytes() >= least_freed_bytes && !operand->is_watched.exchange(true);
  const bool is_summarized = op.bytes() <= operand->bytes() / summary_share && !operand->is_summarized.exchange(true);
  if (!is_large && !is_summarized) return;
  const std::scoped_lock held(op.device.list_mutex);
  WatchLists& lists = lists_of(op.device);
  if (is_large) append_weakly(lists.large, operand);
  if (!is_summarized) return;
  append_weakly(lists.summarized, operand);
  lists.new_bytes += std::min(operand->bytes(), op.device.capacity());
  if (++lists.new_count >= spared_operands && length(lists.summarized) > tolerated_pins &&
      lists.new_bytes >= lists.visits * bytes_per_visit) {
    op.device.is_sweep_due = true;
  }
}

void evaluate_old_summaries(runtime::Device& device) {
  if (evaluations > 0 || runtime::Tape::current_serial() != 0) return;
  require_stack();
  // Recording an op does not wait for another thread's work.
  const auto held = device.try_lock();
  if (!held || !device.is_sweep_due.exchange(false)) return;
  WeakNodes operands;
  {
    const std::scoped_lock listing(device.list_mutex);
    WatchLists& lists = lists_of(device);
    operands.swap(lists.summarized);
    lists.new_count = 0;
    lists.new_bytes = 0;
  }
  sweep(device, operands);
}

bool free_pinned_memory(runtime::Device& device) {
  if (evaluations > 0) return false;
  WeakNodes operands;
  {
    const std::scoped_lock listing(device.list_mutex);
    operands = lists_of(device).large;
  }
  const Evaluating no_deeper;
  const runtime::MemoryPool::Overdraft for_small_results(device.pool());
  bool has_freed = false;
  for (const std::weak_ptr<Node>& operand : operands) {
    std::shared_ptr<Node> node = operand.lock();
    if (node == nullptr || node->buffer == nullptr || other_holders(node) > 0) continue;
    const Nodes results = results_over(*node);
    node.reset();
    if (gain_from(results) > 0 && try_evaluating(results)) has_freed = true;
  }
  return has_freed;
}

Evaluating::Evaluating() { ++evaluations; }

Evaluating::~Evaluating() { --evaluations; }

}  // namespace isobit::graph
