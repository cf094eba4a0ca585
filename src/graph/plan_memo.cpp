#include "graph/plan_memo.h"

#include <string>
#include <unordered_map>

#include "base/key.h"
#include "runtime/options.h"

namespace isobit::graph {
namespace {

using fusion::append_bytes;

void append_view(std::string& key, const layout::View& view) {
  append_bytes(key, view.rank(), view.offset);
  for (int axis = 0; axis < view.rank(); ++axis) append_bytes(key, view.shape[axis], view.strides[axis]);
}

/// Everything that fusion looks at.
void write_structure(std::string& key, const Subgraph& graph, std::span<Node* const> targets, Keep keep) {
  key.clear();
  append_bytes(key, targets[0]->device.capacity(), keep, runtime::current_options().fusion.value_or(true),
               targets.size());
  for (const Node* target : targets) append_bytes(key, target->number);
  for (const Node* node : graph.nodes()) {
    append_bytes(key, node->kind, node->dtype, node->size, graph.is_held(*node), node->stream.get(),
                 node->destination != nullptr);
    if (node->destination) {
      append_bytes(key, node->destination->node->offset);
      append_view(key, node->destination->view);
    }
    if (!node->is_op()) continue;
    append_bytes(key, node->was_inlined, node->span.axes, node->span.block, node->span.is_hopper, node->op,
                 node->reduction, node->offsets.unit, node->offsets.furthest, length(node->operands));
    for (const Ref& operand : node->operands) {
      append_bytes(key, operand.node->number);
      append_view(key, operand.view);
    }
  }
}

void for_each_node_in(FusionPlan& plan, auto visit) {
  for (Step& step : plan.steps) {
    for (Step::Input& input : step.inputs) visit(input.node);
    std::ranges::for_each(step.outputs, visit);
    std::ranges::for_each(step.constants, visit);
  }
  std::ranges::for_each(plan.inlined, visit);
  std::ranges::for_each(plan.routines, visit);
}

/// A plan that names its nodes by their numbers.
class PlanPattern {
 public:
  explicit PlanPattern(FusionPlan plan) : plan_(std::move(plan)) {
    for_each_node_in(plan_, [&](Node*& node) { numbers_.push_back(std::exchange(node, nullptr)->number); });
  }

  FusionPlan on(const Subgraph& graph) const {
    FusionPlan plan = plan_;
    const int* number = numbers_.begin();
    for_each_node_in(plan, [&](Node*& node) { node = graph.nodes()[*number++]; });
    for (Step& step : plan.steps) std::ranges::transform(step.constants, step.problem.scalars.begin(), &Node::bits);
    return plan;
  }

 private:
  FusionPlan plan_;
  SmallVector<int> numbers_;
};

}  // namespace

FusionPlan remembered_plan(const Subgraph& graph, std::span<Node* const> targets, Keep keep,
                           const std::function<FusionPlan()>& make) {
  // Of all the remembered graphs together: a few megabytes.
  constexpr int most_nodes = 8192;
  thread_local std::unordered_map<std::string, PlanPattern> patterns;
  thread_local int nodes = 0;
  thread_local std::string key;
  if (targets.empty() || graph.size() > most_nodes) return make();

  write_structure(key, graph, targets, keep);
  if (const auto found = patterns.find(key); found != patterns.end()) return found->second.on(graph);
  FusionPlan plan = make();
  if (nodes + graph.size() > most_nodes) {
    patterns.clear();
    nodes = 0;
  }
  nodes += graph.size();
  patterns.try_emplace(key, plan);
  return plan;
}

}  // namespace isobit::graph
