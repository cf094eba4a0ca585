#pragma once

#include <memory>
#include <span>
#include <vector>

#include "fusion/problem.h"
#include "graph/node.h"

namespace isobit::graph {

/// Which intermediate results are stored too, among those that an array still holds.
enum class Keep : std::uint8_t {
  none,      // none: memory is short
  reused,    // those that are being computed a second time
  all_held,  // all: the graph is being cut, and they would keep it alive
};

/// Where fusion stops inlining operands. Both lists are by node number.
struct Boundaries {
  /// Nodes computed once, as a member of some kernel. Any other op is computed afresh wherever it is used.
  SmallVector<bool> is_boundary;
  /// Those of them that are stored even if no other kernel reads them.
  SmallVector<bool> is_wanted;
};

Boundaries choose_boundaries(const Subgraph& graph, std::span<Node* const> targets, Keep keep);

/// The launches that a step had last. Between its runs only the problem's offsets and scalars vary, and in most loops
/// not even those.
struct LatestPlan {
  const runtime::Device* device = nullptr;
  SmallVector<uint64_t> offsets_and_scalars{};
  std::shared_ptr<const runtime::Plan> plan{};
};

/// One fused kernel. Its problem's buffers are the inputs, then the outputs.
struct Step {
  struct Input {
    Node* node;
    /// Nothing needs the node after this step.
    bool is_last_use = false;
  };

  fusion::Problem problem;
  SmallVector<Input> inputs;
  SmallVector<Node*> outputs;
  /// Whose values the problem's scalars are.
  SmallVector<Node*> constants;
  /// Copies of the step share it.
  std::shared_ptr<LatestPlan> latest = std::make_shared<LatestPlan>();
};

struct FusionPlan {
  std::vector<Step> steps;
  /// The ops that are computed but not stored.
  SmallVector<Node*> inlined;
  /// The nodes that call Ops. The steps take their results for stored, so they can run only if there are none.
  SmallVector<Node*> calls;
};

/// Groups what the pending `targets` need into kernels, in an order that can run. Changes nothing.
/// The caller holds the device's lock.
FusionPlan fuse(std::span<Node* const> targets, Keep keep);

}  // namespace isobit::graph
