#pragma once

#include <functional>
#include <span>

#include "graph/fusion.h"
#include "graph/subgraph.h"

namespace isobit::graph {

/// What `make` gives for this graph, or gave this thread for a recent one that differs only in its data and its
/// constants. A loop meets the same graphs again and again, and planning a small one takes longer than running it.
FusionPlan remembered_plan(const Subgraph& graph, std::span<Node* const> targets, Keep keep,
                           const std::function<FusionPlan()>& make);

}  // namespace isobit::graph
