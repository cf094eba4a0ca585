#include "graph/evaluate.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/platform.h"
#include "fusion/plan.h"
#include "graph/direct/direct.h"
#include "graph/fusion.h"
#include "graph/op.h"
#include "graph/pinning.h"

namespace isobit::graph {
namespace {

std::shared_ptr<const runtime::Plan> plan_for(const Step& step, const runtime::Device& device, const Target& target) {
  SmallVector<uint64_t> varying;
  for (const auto [bits, number] : step.problem.scalars) {
    varying.push_back(bits);
    varying.push_back(number);
  }
  for (const fusion::Port& port : step.problem.ports) varying.push_back(port.offset);
  LatestPlan& latest = *step.latest;
  if (latest.device != &device || latest.offsets_and_scalars != varying ||
      latest.plan->target.max_group_size > target.max_group_size) {
    auto plan = std::make_shared<runtime::Plan>(runtime::Plan{target, step.problem.buffer_count});
    fusion::plan_problem(*plan, step.problem);
    latest = {&device, std::move(varying), std::move(plan)};
  }
  return latest.plan;
}

void run(Step& step) {
  const std::shared_ptr<runtime::Stream> stream = step.outputs[0]->stream;
  runtime::Device& device = stream->device();
  const int first_output = length(step.inputs);
  for (fusion::Port& port : step.problem.ports) {
    if (port.buffer >= 0 && port.buffer < first_output) port.offset += step.inputs[port.buffer].node->offset;
  }

  const SmallVector<Donation> donations = find_donations(step);
  SmallVector<int> overwritten;
  std::vector<std::shared_ptr<runtime::Buffer>> buffers(step.problem.buffer_count);
  SmallVector<int64_t> offsets(step.outputs.size(), 0);
  for (int input = 0; input < first_output; ++input) buffers[input] = step.inputs[input].node->buffer;
  for (const Donation& donation : donations) {
    overwritten.push_back(first_output + donation.output);
    buffers[first_output + donation.output] = buffers[donation.input];
    offsets[donation.output] = donation.offset;
    std::ranges::find(step.problem.ports, first_output + donation.output, &fusion::Port::buffer)->offset =
        donation.offset;
  }
  for (int output = 0; output < length(step.outputs); ++output) {
    const Node& node = *step.outputs[output];
    if (node.destination) buffers[first_output + output] = node.destination->node->buffer;
    if (!buffers[first_output + output]) buffers[first_output + output] = device.allocate(node.bytes(), *stream);
  }
  SmallVector<runtime::Buffer*> slots;
  for (const std::shared_ptr<runtime::Buffer>& buffer : buffers) slots.push_back(buffer.get());
  const runtime::Executor executor(device, [&](const Target& target) { return plan_for(step, device, target); });
  executor.run(*stream, std::move(slots), overwritten);
  for (int output = 0; output < length(step.outputs); ++output)
    step.outputs[output]->become_stored(std::move(buffers[first_output + output]), offsets[output]);
}

/// Computes what a running tape takes from before it, so that replays do not.
void evaluate_earlier(std::span<Node* const> targets) {
  const uint64_t tape = runtime::Tape::current_serial();
  SmallVector<Node*> earlier;
  std::ranges::copy_if(targets, std::back_inserter(earlier), [&](const Node* node) { return node->tape != tape; });
  const Subgraph graph(targets);
  for (const Node* node : graph.nodes()) {
    for (const Ref& operand : node->operands) {
      // A constant may outlive its tape, whose numbers are not this one's.
      if (operand.node->kind == Node::Kind::constant && operand.node->tape != tape) operand.node->value.varying = -1;
      if (node->tape == tape && operand.node->tape != tape && operand.node->is_op())
        earlier.push_back(operand.node.get());
    }
  }
  const runtime::Tape::Scope paused(nullptr);
  evaluate(earlier);
}

void plan_and_run(std::span<Node* const> targets, Keep keep) {
  const Evaluating undisturbed;
  if (runtime::Tape::running_on(targets[0]->device) != nullptr) evaluate_earlier(pending_among(targets));
  SmallVector<Node*> pending = pending_among(targets);
  if (evaluate_directly(pending, keep)) return;

  const platform::DefaultFloatMode float_mode;
  if (std::ranges::any_of(pending, [](const Node* node) { return node->needs_ops.load(); })) {
    run_ops(pending);
    pending = pending_among(targets);
    if (evaluate_directly(pending, keep)) return;
  }
  if (store_joins(pending)) return plan_and_run(targets, keep);
  FusionPlan plan = fuse(pending, keep);
  if (store_joins(plan.calls)) return plan_and_run(targets, keep);
  for (Node* node : plan.inlined) node->was_inlined = true;
  for (Step& step : plan.steps) run(step);
}

}  // namespace

SmallVector<Node*> pending_among(std::span<Node* const> targets) {
  SmallVector<Node*> pending;
  for (Node* node : targets) {
    if (node->kind != Node::Kind::stored) pending.push_back(node);
    // Whoever runs a dry tape collects the checks, and chooses when to make them.
    if (runtime::Tape::dry_on(node->device) == nullptr) node->checks.list_pending(pending);
  }
  return pending;
}

void evaluate(std::span<Node* const> targets, Keep keep) {
  if (targets.empty()) return;
  const auto held = targets[0]->device.lock();
  for (;;) {
    try {
      return plan_and_run(targets, keep);
    } catch (const OutOfMemoryError&) {
      const bool has_kept = std::exchange(keep, Keep::none) != Keep::none;
      if (!free_pinned_memory(targets[0]->device) && !has_kept) throw;
    }
  }
}

Storage storage_of(const Ref& ref) {
  evaluate(ref);
  return {ref.node->buffer, (ref.node->offset + ref.view.offset) * itemsize(ref.node->dtype)};
}

}  // namespace isobit::graph
