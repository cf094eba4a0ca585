#include "graph/subgraph.h"

#include "base/threads.h"

namespace isobit::graph {

Subgraph::Subgraph(std::span<Node* const> roots) {
  require_stack();
  for (Node* root : roots) visit(*root, 0);
  for (const Node* root : roots) outside_references_[root->number] = 1;
}

void Subgraph::visit(Node& node, long references) {
  if (contains(node)) return;
  for (const Ref& operand : node.operands) {
    visit(*operand.node, operand.node.use_count());
    --outside_references_[operand.node->number];
  }
  node.number = size();
  nodes_.push_back(&node);
  outside_references_.push_back(references);
}

}  // namespace isobit::graph
