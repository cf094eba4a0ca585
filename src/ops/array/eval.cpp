#include "isobit/eval.h"

#include <algorithm>
#include <utility>

#include "base/platform.h"
#include "base/text.h"
#include "fusion/plan.h"
#include "graph/evaluate.h"
#include "graph/routines.h"
#include "ops/arguments.h"
#include "runtime/codegen.h"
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
    for (const graph::Node* node : plan.routines) explanation.routines.emplace_back(node->routine->name);
    for (graph::Step& step : plan.steps) {
      step.problem.merge_axes();
      KernelInfo& info =
          explanation.kernels.emplace_back(std::make_shared<fusion::Problem>(std::move(step.problem)), Device(device));
      info.inputs = length(step.inputs);
      info.outputs = length(step.outputs);
    }
  }
  return explanation;
}

KernelInfo::KernelInfo(std::shared_ptr<const fusion::Problem> problem, Device device)
    : name(fusion::name(problem->terms)), shape(problem->shape), problem_(std::move(problem)), device_(device) {
  for (const fusion::Launch& launch : fusion::plan(*problem_, device_.impl().target()).launches) {
    const fusion::Schedule& schedule = launch.schedule;
    launches.push_back(fmt::format("{}: {} groups of {}, {} lanes, {} indices", schedule.strategy->name, launch.groups,
                                   schedule.group_size, schedule.lanes, schedule.index_dtype));
  }
}

std::string KernelInfo::source(std::string_view target) const {
  const platform::DefaultFloatMode float_mode;
  const bool wants_ir = target == "ir";
  const Target model = wants_ir ? device_.impl().target() : runtime::typical_target(target);
  std::vector<ir::Kernel> built;
  for (const fusion::Launch& launch : fusion::plan(*problem_, model).launches) built.push_back(launch.build());
  return runtime::show_source(std::move(built), wants_ir ? std::nullopt : std::optional(model));
}

std::string to_string(const KernelInfo& kernel) {
  return fmt::format("{} over {}: {} in, {} out\n  {}", kernel.name, kernel.shape, kernel.inputs, kernel.outputs,
                     join(kernel.launches, "\n  "));
}

std::string to_string(const Explanation& explanation) {
  std::vector<std::string> parts;
  parts.reserve(explanation.kernels.size() + 1);
  for (const KernelInfo& kernel : explanation.kernels) parts.push_back(to_string(kernel));
  if (!explanation.routines.empty()) parts.push_back("with launches of their own: " + join(explanation.routines, ", "));
  return parts.empty() ? "nothing to compute" : join(parts, "\n");
}

}  // namespace isobit
