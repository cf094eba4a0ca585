#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace isobit::graph {

struct Node;
using Nodes = std::vector<std::shared_ptr<Node>>;

/// The pending ops that have a node as an operand. It keeps none of them alive.
class Readers {
 public:
  void add(const std::shared_ptr<Node>& reader);
  /// One entry for each edge, oldest first. The caller holds the device's lock.
  Nodes pending();

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<Node>> readers_;
};

/// How many references to the node are not those of pending ops. The caller holds the device's lock, as for all below.
int64_t holders(const std::shared_ptr<Node>& node);
/// The same count, without the caller's own reference.
inline int64_t other_holders(const std::shared_ptr<Node>& node) { return holders(node) - 1; }

/// The pending nodes that need this one.
Nodes dependents(Node& node);

/// `replacement` is about to take the place of the one array that holds `old`. Evaluates the other arrays that still
/// need `old`, so that its buffer is free to be donated. It takes the lock itself.
void run_readers_before_update(const std::shared_ptr<Node>& old, Node& replacement);

/// Does the same before a call of an Op updates `old`. Its other operands that read `old` are evaluated too.
void run_readers_before_call(Node& old, Node& call);

/// Whether anything but pending ops refers to an operand's node.
bool is_held(const std::shared_ptr<Node>& operand);

}  // namespace isobit::graph
