#include "isobit/eval.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/platform.h"
#include "base/text.h"
#include "emit/emit.h"
#include "fusion/plan.h"
#include "graph/evaluate.h"
#include "graph/op.h"
#include "ops/arguments.h"
#include "runtime/registry.h"

namespace isobit {
namespace {

/// The nodes of the arrays that have elements, a list for each device.
std::vector<SmallVector<graph::Node*>> nodes_by_device(const std::vector<Array>& arrays) {
  std::vector<SmallVector<graph::Node*>> lists;
  for (const Array& x : arrays) {
    if (x.size() == 0) continue;
    graph::Node* node = x.impl().node.get();
    const auto list = std::ranges::find(lists, &node->device, [](const auto& nodes) { return &nodes[0]->device; });
    (list != lists.end() ? *list : lists.emplace_back()).push_back(node);
  }
  return lists;
}

/// Fills in what follows from the launches.
KernelInfo with_launches(KernelInfo info, const runtime::Planner& planner, const Target& own) {
  const std::shared_ptr<const runtime::Plan> plan = planner(own);
  for (const runtime::Launch& launch : plan->launches) {
    std::string& line = info.launches.emplace_back(
        fmt::format("{}: {} groups of {}", launch.strategy, launch.groups, launch.group_size));
    if (launch.lanes > 0) line += fmt::format(", {} lanes, {} indices", launch.lanes, launch.index_dtype);
  }
  info.source = [planner, own](std::string_view name) {
    const platform::DefaultFloatMode float_mode;
    const std::shared_ptr<const runtime::Plan> other = planner(name == "ir" ? own : runtime::typical_target(name));
    std::vector<ir::Kernel> built;
    std::set<std::string_view> seen;
    for (const runtime::Launch& launch : other->launches) {
      if (seen.insert(launch.key).second) built.push_back(launch.build(launch));
    }
    return emit::source(std::move(built), name == "ir" ? std::nullopt : std::optional(other->target));
  };
  return info;
}

}  // namespace

void eval(const std::vector<Array>& arrays) {
  for (const auto& nodes : nodes_by_device(arrays)) {
    graph::evaluate(nodes);
    nodes[0]->device.submit();
  }
}

Explanation explain(const std::vector<Array>& arrays) {
  Explanation explanation;
  for (const auto& nodes : nodes_by_device(arrays)) {
    runtime::Device& device = nodes[0]->device;
    const auto held = device.lock();
    graph::FusionPlan plan = graph::fuse(graph::pending_among(nodes), graph::Keep::reused);
    for (graph::Step& step : plan.steps) {
      fusion::Problem& problem = step.problem;
      problem.merge_axes();
      const runtime::Planner planner = runtime::planner(
          problem.buffer_count, [problem](runtime::Plan& launches) { fusion::plan_problem(launches, problem); });
      explanation.kernels.push_back(with_launches(
          {name(problem.terms), problem.shape, length(step.inputs), length(step.outputs)}, planner, device.target()));
    }
    for (const graph::Node* node : plan.calls) {
      const graph::Op& op = node->call->op;
      explanation.ops.push_back(
          with_launches({op.name, op.results[0].shape, length(node->operands), length(op.results)}, planner_of(*node),
                        device.target()));
      explanation.routines.push_back(op.name);
    }
  }
  return explanation;
}

std::string to_string(const KernelInfo& kernel) {
  return fmt::format("{} over {}: {} in, {} out\n  {}", kernel.name, kernel.shape, kernel.inputs, kernel.outputs,
                     join(kernel.launches, "\n  "));
}

std::string to_string(const Explanation& explanation) {
  std::vector<std::string> parts;
  for (const std::vector<KernelInfo>* list : {&explanation.kernels, &explanation.ops}) {
    for (const KernelInfo& kernel : *list) parts.push_back(to_string(kernel));
  }
  return parts.empty() ? "nothing to compute" : join(parts, "\n");
}

}  // namespace isobit
