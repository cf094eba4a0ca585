#pragma once

#include <memory>
#include <span>
#include <variant>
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

/// An output that is written over one of its step's inputs.
struct Donation {
  int input;
  int output;
  /// Where the output starts in the input's buffer.
  int64_t offset;
};

/// Finds outputs that can take over an input's buffer. The ports' offsets count from the start of their buffers.
SmallVector<Donation> find_donations(const Step& step);

/// Whether a call may update an operand in its own buffer, since nothing else could see that. If so, it is now stored.
bool can_take_over(Node& call, int operand);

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
