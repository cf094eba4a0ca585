#pragma once

#include <span>
#include <variant>
#include <vector>

#include "fusion/problem.h"
#include "graph/node.h"

namespace isobit::graph {

/// One kernel's worth of nodes, as a problem that has no stores yet.
struct Fused {
  struct Member {
    Node* node;
    int term;
    /// Where its elements go, over the problem's axes.
    Strides strides;
    int64_t offset = 0;
  };

  fusion::Problem problem;
  /// The nodes that it loads, by buffer number.
  SmallVector<Node*> inputs;
  /// Whose values the problem's scalars are.
  SmallVector<Node*> constants;
  /// The nodes that it computes and can store.
  std::vector<Member> members;
};

/// The members cannot share a kernel, or a lone member cannot have one until `cut` is stored apart.
struct Obstacle {
  Node* cut = nullptr;
};

/// Computes `members`, given operands first, in one kernel. Their operands are inlined, views and all, down to nodes
/// that are stored or whose number is marked in `is_boundary`.
std::variant<Fused, Obstacle> inline_members(std::span<Node* const> members, const SmallVector<bool>& is_boundary);

}  // namespace isobit::graph
