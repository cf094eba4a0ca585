#include "graph/plan_memo.h"

#include <string>
#include <unordered_map>

#include "base/key.h"
#include "runtime/options.h"

namespace isobit::graph {
namespace {

void write_structure(std::string& key, const Subgraph& graph, std::span<Node* const> targets, Keep keep) {
  key.clear();
  append_key(key, targets[0]->device.capacity(), keep, runtime::current_options().fusion.value_or(true),
             targets.size());
  for (const Node* target : targets) append_key(key, target->number);
  for (const Node* node : graph.nodes()) {
    append_key(key, static_cast<const NodeAttributes&>(*node));
    append_key(key, graph.is_held(*node), node->stream.get(), node->call != nullptr, node->destination != nullptr,
               length(node->operands));
    if (node->destination) append_key(key, in_buffer(*node->destination));
    for (const Ref& operand : node->operands) append_key(key, operand.node->number, operand.view);
  }
}

void for_each_node_in(FusionPlan& plan, auto visit) {
  for (Step& step : plan.steps) {
    for (Step::Input& input : step.inputs) visit(input.node);
    std::ranges::for_each(step.outputs, visit);
    std::ranges::for_each(step.constants, visit);
  }
  std::ranges::for_each(plan.inlined, visit);
  std::ranges::for_each(plan.calls, visit);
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
