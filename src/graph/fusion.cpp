#include "graph/fusion.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/check.h"
#include "graph/boundaries.h"
#include "graph/inline.h"
#include "graph/plan_memo.h"
#include "runtime/options.h"

namespace isobit::graph {
namespace {

class Planner {
 public:
  Planner(const Subgraph& graph, std::span<Node* const> targets, Keep keep)
      : graph_(graph),
        boundaries_(choose_boundaries(graph_, targets, keep)),
        producer_(graph_.size(), -1),
        last_reader_(graph_.size(), -1) {}

  FusionPlan run() {
    for (Fused& own : inline_each()) place(std::move(own));
    FusionPlan plan;
    for (Node* node : graph_.nodes()) {
      if (node->call != nullptr) plan.calls.push_back(node);
      if (node->is_op() && node->kind != Node::Kind::result && !is_stored(*node)) plan.inlined.push_back(node);
    }
    const SmallVector<int> last_need = find_last_needs();
    plan.steps.reserve(kernels_.size());
    for (Fused& fused : kernels_) {
      Step& step = plan.steps.emplace_back(add_stores(std::move(fused)));
      for (Step::Input& input : step.inputs)
        input.is_last_use = last_need[input.node->number] == length(plan.steps) - 1;
    }
    return plan;
  }

 private:
  /// A kernel for each boundary alone, operands first. Adds boundaries until every one can have that.
  std::vector<Fused> inline_each() {
    std::vector<Fused> alone;
    for (bool has_cut = true; std::exchange(has_cut, false);) {
      alone.clear();
      for (Node* node : graph_.nodes()) {
        if (!boundaries_.is_boundary[node->number] || node->kind == Node::Kind::result) continue;
        auto attempt = inline_members(std::array{node}, boundaries_.is_boundary);
        if (auto* fused = std::get_if<Fused>(&attempt)) {
          alone.push_back(std::move(*fused));
          continue;
        }
        const Node* cut = std::get<Obstacle>(attempt).cut;
        invariant(cut != nullptr && !boundaries_.is_boundary[cut->number], "an op cannot be given a kernel");
        boundaries_.is_boundary[cut->number] = true;
        has_cut = true;
      }
    }
    return alone;
  }

  void place(Fused own) {
    Node& node = *own.members[0].node;
    // Joining a kernel pays if that reads or computes one of the inputs, and is allowed if no later one computes any.
    int last_producer = -1;
    int last_reader = -1;
    for (const Node* input : own.inputs) {
      last_producer = std::max(last_producer, producer_[input->number]);
      last_reader = std::max(last_reader, last_reader_[input->number]);
    }
    if ((last_reader > last_producer && join(node, last_reader)) || (last_producer >= 0 && join(node, last_producer)))
      return;
    kernels_.emplace_back();
    assign(length(kernels_) - 1, std::move(own));
  }

  bool join(Node& node, int kernel) {
    SmallVector<Node*> members;
    for (const Fused::Member& member : kernels_[kernel].members) members.push_back(member.node);
    if (!runtime::current_options().fusion.value_or(true) || members[0]->stream != node.stream) return false;
    members.push_back(&node);
    auto attempt = inline_members(members, boundaries_.is_boundary);
    auto* joined = std::get_if<Fused>(&attempt);
    if (joined == nullptr) return false;
    assign(kernel, std::move(*joined));
    return true;
  }

  void assign(int kernel, Fused fused) {
    for (const Node* input : fused.inputs) last_reader_[input->number] = std::max(last_reader_[input->number], kernel);
    producer_[fused.members.back().node->number] = kernel;
    kernels_[kernel] = std::move(fused);
  }

  bool is_stored(const Node& node) const {
    return producer_[node.number] >= 0 && (boundaries_.is_wanted[node.number] || last_reader_[node.number] >= 0);
  }

  /// For each node, the kernel after which nothing refers to it.
  SmallVector<int> find_last_needs() const {
    SmallVector<int> last_need = last_reader_;
    for (int number = graph_.size() - 1; number >= 0; --number) {
      const Node& node = *graph_.nodes()[number];
      if (graph_.is_held(node)) last_need[number] = std::numeric_limits<int>::max();
      // An op lets go of its operands when it is stored, or when it is itself let go of.
      const int until = is_stored(node) ? producer_[number] : last_need[number];
      for (const Ref& operand : node.operands) {
        last_need[operand.node->number] = std::max(last_need[operand.node->number], until);
      }
    }
    return last_need;
  }

  Step add_stores(Fused fused) const {
    Step step{std::move(fused.problem), {}, {}, std::move(fused.constants)};
    for (Node* input : fused.inputs) step.inputs.push_back({input});
    for (Fused::Member& member : fused.members) {
      if (!is_stored(*member.node)) continue;
      step.outputs.push_back(member.node);
      step.problem.add({.kind = fusion::Term::Kind::store,
                        .dtype = member.node->dtype,
                        .stage = step.problem.terms[member.term].stage,
                        .operands = {member.term, -1, -1}},
                       {step.problem.buffer_count++, member.offset, std::move(member.strides)});
    }
    return step;
  }

  const Subgraph& graph_;
  Boundaries boundaries_;
  std::vector<Fused> kernels_;
  /// By node number: the kernel that computes it, and the last that loads it.
  SmallVector<int> producer_;
  SmallVector<int> last_reader_;
};

}  // namespace

FusionPlan fuse(std::span<Node* const> targets, Keep keep) {
  const Subgraph graph(targets);
  return remembered_plan(graph, targets, keep, [&] { return Planner(graph, targets, keep).run(); });
}

}  // namespace isobit::graph
