#include "graph/node.h"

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

}  // namespace isobit::graph
