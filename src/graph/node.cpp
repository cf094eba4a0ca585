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

// It has a stack of its own, since a dry tape keeps a whole program pending.
Subgraph::Subgraph(std::span<Node* const> roots) {
  require_stack();
  struct Visit {
    Node* node;
    long references;
    int next_operand = 0;
  };
  SmallVector<Visit, 32> path;
  for (Node* root : roots) {
    if (!contains(*root)) path.push_back({root, 0});
    while (!path.empty()) {
      Visit& last = path.back();
      if (last.next_operand == length(last.node->operands)) {
        last.node->number = size();
        nodes_.push_back(last.node);
        outside_references_.push_back(last.references);
        path.pop_back();
      } else if (const auto& operand = last.node->operands[last.next_operand].node; contains(*operand)) {
        --outside_references_[operand->number];
        ++last.next_operand;
      } else {
        path.push_back({operand.get(), operand.use_count()});
      }
    }
  }
  for (const Node* root : roots) outside_references_[root->number] = 1;
}

}  // namespace isobit::graph
