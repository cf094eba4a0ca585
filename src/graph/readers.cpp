#include "graph/readers.h"

#include <algorithm>
#include <set>

#include "graph/evaluate.h"
#include "graph/subgraph.h"

namespace isobit::graph {
namespace {

/// How many references to the node are neither this one nor a pending op's.
int64_t other_holders(const std::shared_ptr<Node>& node) {
  const int edges = length(node->readers.pending());
  return node.use_count() - edges - 1;
}

/// The pending nodes that need `old` and that an array holds, but for those in `excluded`.
std::vector<std::shared_ptr<Node>> held_dependents(Node& old, const Subgraph& excluded) {
  std::vector<std::shared_ptr<Node>> found;
  std::set<const Node*> seen;
  for (int next = -1; next < length(found); ++next) {
    for (std::shared_ptr<Node>& reader : (next < 0 ? old : *found[next]).readers.pending()) {
      if (seen.insert(reader.get()).second) found.push_back(std::move(reader));
    }
  }
  std::erase_if(
      found, [&](const std::shared_ptr<Node>& node) { return other_holders(node) == 0 || excluded.contains(*node); });
  return found;
}

}  // namespace

void Readers::add(const std::shared_ptr<Node>& reader) {
  const std::scoped_lock lock(mutex_);
  if (readers_.size() == readers_.capacity()) {
    // Leaving as much room as is in use keeps the sweeps rare.
    std::erase_if(readers_, [](const std::weak_ptr<Node>& each) { return each.expired(); });
    readers_.reserve(2 * readers_.size());
  }
  readers_.push_back(reader);
}

std::vector<std::shared_ptr<Node>> Readers::pending() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<Node>> alive;
  std::erase_if(readers_, [&](const std::weak_ptr<Node>& each) {
    std::shared_ptr<Node> reader = each.lock();
    const bool is_finished = !reader || !reader->is_op();
    if (!is_finished) alive.push_back(std::move(reader));
    return is_finished;
  });
  return alive;
}

void run_readers_before_update(const std::shared_ptr<Node>& old, Node& replacement) {
  if (old->pending_ops > 0) return;
  const auto held = old->device.lock();
  if (old->buffer == nullptr || other_holders(old) > 0) return;

  const std::vector<std::shared_ptr<Node>> readers = held_dependents(*old, Subgraph(std::array{&replacement}));
  SmallVector<Node*> targets;
  for (const std::shared_ptr<Node>& reader : readers) {
    // Storing something larger would cost more memory than the update saves.
    if (reader->size * itemsize(reader->dtype) > old->buffer->bytes()) return;
    targets.push_back(reader.get());
  }
  evaluate(targets);
}

}  // namespace isobit::graph
