#include "graph/node.h"

#include "base/threads.h"

namespace isobit::graph {

// A chain is destroyed in a loop. Recursion could overflow a small stack, and a destructor cannot refuse.
Node::~Node() {
  thread_local std::vector<std::vector<Ref>>* waiting = nullptr;
  if (operands.empty()) return;
  if (waiting != nullptr) {
    waiting->push_back(std::move(operands));
    return;
  }
  std::vector<std::vector<Ref>> lists;
  waiting = &lists;
  operands.clear();
  while (!lists.empty()) {
    const std::vector<Ref> last = std::move(lists.back());
    lists.pop_back();
  }
  waiting = nullptr;
}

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
