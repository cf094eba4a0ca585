#include "graph/readers.h"

#include <algorithm>
#include <set>

#include "base/weak_lists.h"
#include "graph/evaluate.h"

namespace isobit::graph {
namespace {

/// A node with more references than this counts as held. Each of its many updates would otherwise look at them all.
constexpr int most_references_counted = 256;

void run_readers(const Node& old, const Nodes& readers) {
  SmallVector<Node*> targets;
  for (const std::shared_ptr<Node>& reader : readers) {
    // Storing something larger would cost more memory than the update saves.
    if (reader->bytes() > old.buffer->bytes()) return;
    // Its tape would not see the launch.
    if (reader->tape != 0 && reader->tape != runtime::Tape::current_serial()) return;
    targets.push_back(reader.get());
  }
  evaluate(targets);
}

}  // namespace

void Readers::add(const std::shared_ptr<Node>& reader) {
  const std::scoped_lock lock(mutex_);
  append_weakly(readers_, reader);
}

Nodes Readers::pending() {
  const std::scoped_lock lock(mutex_);
  Nodes alive;
  std::erase_if(readers_, [&](const std::weak_ptr<Node>& each) {
    std::shared_ptr<Node> reader = each.lock();
    const bool is_finished = !reader || !reader->is_op();
    if (!is_finished) alive.push_back(std::move(reader));
    return is_finished;
  });
  return alive;
}

int64_t holders(const std::shared_ptr<Node>& node) {
  const int edges = length(node->readers.pending());
  return node.use_count() - edges;
}

Nodes dependents(Node& node) {
  Nodes found;
  std::set<const Node*> seen;
  for (int next = -1; next < length(found); ++next) {
    for (std::shared_ptr<Node>& reader : (next < 0 ? node : *found[next]).readers.pending()) {
      if (seen.insert(reader.get()).second) found.push_back(std::move(reader));
    }
  }
  return found;
}

void run_readers_before_update(const std::shared_ptr<Node>& old, Node& replacement) {
  if (old->pending_ops > 0 || old.use_count() > most_references_counted) return;
  const auto held = old->device.lock();
  if (old->buffer == nullptr || other_holders(old) > 0) return;

  const Subgraph needed(std::array{&replacement});
  Nodes readers = dependents(*old);
  std::erase_if(readers, [&](const auto& node) { return other_holders(node) == 0 || needed.contains(*node); });
  run_readers(*old, readers);
}

void run_readers_before_call(Node& old, Node& call) {
  // A reader may be another update, whose own readers could lead back to this one.
  thread_local bool is_nested = false;
  if (is_nested) return;
  // Other threads may be adding readers, an operand at a time. So the readers are listed before what follows the
  // call is, and each is also asked for its operands.
  Nodes readers = dependents(old);
  std::set<const Node*> later{&call};
  for (const std::shared_ptr<Node>& node : dependents(call)) later.insert(node.get());
  const auto is_later = [&](const std::shared_ptr<Node>& node) {
    const auto follows = [&](const Ref& operand) { return later.contains(operand.node.get()); };
    return later.contains(node.get()) || std::ranges::any_of(node->operands, follows);
  };
  if (std::ranges::count_if(old.readers.pending(), is_later) > 1) return;

  std::erase_if(readers, [&](const std::shared_ptr<Node>& node) {
    return is_later(node) || (other_holders(node) == 0 && std::ranges::none_of(node->readers.pending(), is_later));
  });
  const std::unique_ptr<bool, void (*)(bool*)> nesting(&is_nested, [](bool* flag) { *flag = false; });
  is_nested = true;
  run_readers(old, readers);
}

bool is_held(const std::shared_ptr<Node>& operand) {
  return operand.use_count() > most_references_counted || holders(operand) > 0;
}

}  // namespace isobit::graph
