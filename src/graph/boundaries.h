#pragma once

#include <span>
#include <vector>

#include "graph/fusion.h"
#include "graph/subgraph.h"

namespace isobit::graph {

/// Where inlining stops, by node number.
struct Boundaries {
  /// Nodes computed once, as a member of some kernel. Any other op is computed afresh wherever it is used.
  SmallVector<bool> is_boundary;
  /// Those of them that are stored even if no other kernel reads them.
  SmallVector<bool> is_wanted;
};

Boundaries choose_boundaries(const Subgraph& graph, std::span<Node* const> targets, Keep keep);

}  // namespace isobit::graph
