#pragma once

#include <span>
#include <vector>

#include "graph/node.h"

namespace isobit::graph {

/// Some nodes and all that they need, operands first. Each node's `number` is its place here, until the next Subgraph
/// on that device is made. The caller holds the device's lock.
class Subgraph {
 public:
  explicit Subgraph(std::span<Node* const> roots);

  const SmallVector<Node*>& nodes() const { return nodes_; }
  int size() const { return length(nodes_); }

  bool contains(const Node& node) const {
    return node.number >= 0 && node.number < size() && nodes_[node.number] == &node;
  }

  /// Whether an array, or a pending op that is not here, refers to the node.
  bool is_held(const Node& node) const { return outside_references_[node.number] > 0; }

 private:
  void visit(Node& node, long references);

  SmallVector<Node*> nodes_;
  SmallVector<long> outside_references_;
};

}  // namespace isobit::graph
