#include "graph/op.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/platform.h"
#include "fusion/plan.h"
#include "graph/evaluate.h"
#include "graph/fusion.h"
#include "graph/pinning.h"
#include "isobit/device.h"

namespace isobit::graph {
namespace {

/// The arrays of one run of an op, as its plan sees them. Operand i has slot i, and the results follow. One that is
/// updated in place has the slot of its operand.
std::vector<runtime::Tensor> tensors_of(const Op& op, std::span<const Ref> operands, std::span<const Ref> results) {
  std::vector<runtime::Tensor> tensors;
  tensors.reserve(operands.size() + op.results.size());
  for (const Ref& operand : operands) tensors.push_back({length(tensors), operand.node->dtype, in_buffer(operand)});
  for (int i = 0; i < length(op.results); ++i) {
    const auto& [shape, dtype, updates] = op.results[i];
    const bool is_in_place = updates >= 0 && (results.empty() || results[i].node == operands[updates].node);
    tensors.push_back(is_in_place ? tensors[updates]
                                  : runtime::Tensor{length(tensors), dtype, layout::View::row_major(shape)});
  }
  return tensors;
}

void add_launches(runtime::Plan& plan, const Op& op, Tensors tensors) {
  if (op.attributes.plan)
    op.attributes.plan(plan, tensors.first(tensors.size() - op.results.size()), tensors.last(op.results.size()));
}

/// A loop meets the same ops again and again, and planning a small one takes longer than running it.
std::shared_ptr<const runtime::Plan> plan_for(const Op& op, Tensors tensors, const runtime::Device& device,
                                              const Target& target) {
  constexpr std::size_t most_plans = 256;
  // A plan may have thousands of launches, of about a kilobyte each.
  constexpr std::size_t most_launches = 1 << 15;
  thread_local std::size_t launches = 0;
  thread_local std::unordered_map<std::string, std::shared_ptr<const runtime::Plan>> plans;
  thread_local std::string key;
  const auto make = runtime::planner(length(tensors), [&](runtime::Plan& plan) { add_launches(plan, op, tensors); });
  if (op.attributes.key.empty()) return make(target);
  key = op.attributes.key;
  append_key(key, &device, target.max_group_size, tensors);
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  if (plans.size() == most_plans || launches > most_launches) {
    plans.clear();
    launches = 0;
  }
  const auto& plan = plans.emplace(key, make(target)).first->second;
  launches += plan->launches.size();
  return plan;
}

Ref place_in(const Ref& result, const layout::View& place) {
  return {result.node, {place.shape, place.strides, place.offset + result.view.offset}};
}

/// Fills in the results that have no node yet. The others are operands, of which `overwritten` cannot be made again.
void execute(const Op& op, std::span<const Ref> operands, std::vector<Ref>& results, std::span<const int> overwritten,
             runtime::Device& device) {
  const int first_placed = length(operands) - length(op.places);
  SmallVector<Node*> stored;
  for (const Ref& operand : operands.first(first_placed)) stored.push_back(operand.node.get());
  evaluate(stored);
  for (int i = 0; i < length(results); ++i) {
    if (results[i].node == nullptr) results[i] = allocate(op.results[i].shape, op.results[i].dtype, device);
  }
  for (int i = 0; i < length(op.places); ++i) write(place_in(results[0], op.places[i]), operands[first_placed + i]);
  if (!op.attributes.plan) return;

  const std::vector<runtime::Tensor> tensors = tensors_of(op, operands, results);
  const auto planner = [&](const Target& target) { return plan_for(op, tensors, device, target); };
  const runtime::Executor executor(device, std::cref(planner));
  SmallVector<runtime::Buffer*> slots;
  for (const Ref& operand : operands) slots.push_back(operand.node->buffer.get());
  for (const Ref& result : results) slots.push_back(result.node->buffer.get());
  executor.run(*runtime::current_stream(device), std::move(slots), overwritten);
}

/// Notes that every call below these operands has run, so that evaluating them does not search for any.
void mark_ops_done(std::span<const Ref> operands) {
  for (const Ref& operand : operands) {
    if (operand.node->needs_ops.exchange(false)) mark_ops_done(operand.node->operands);
  }
}

/// A join may be fused instead.
bool must_call(const Node& node) { return node.call != nullptr && node.kind == Node::Kind::result; }

void run(Node& node) {
  const OptionsScope on_its_stream({.stream = isobit::Stream(node.stream)});
  const std::shared_ptr<const Call> call = node.call;
  const Op& op = call->op;
  SmallVector<int> overwritten;
  for (const Op::Result& result : op.results) {
    if (result.updates >= 0 && can_take_over(node, result.updates)) overwritten.push_back(result.updates);
  }
  std::vector<Ref> operands = node.operands;
  std::vector<Ref> results(op.results.size());
  for (int i = 0; i < length(results); ++i) {
    const int updated = op.results[i].updates;
    if (updated < 0) continue;
    Ref& old = operands[updated];
    if (old.node->kind == Node::Kind::constant) {
      old = constant(old.view.shape, old.node->dtype, {old.node->value.bits}, node.device, old.node->value.varying);
    } else if (std::ranges::count(overwritten, updated) == 0) {
      if (op.can_update_apart && old.view.is_row_major() && old.view.offset == 0) continue;
      old = row_major_copy(old);
    }
    results[i] = old;
  }
  execute(op, operands, results, overwritten, node.device);
  for (int i = 0; i < length(results); ++i) {
    if (const std::shared_ptr<Node> result = call->results[i].lock()) result->become_stored(results[i].node->buffer, 0);
  }
}

}  // namespace

std::vector<Ref> run_in_place(const Op& op, std::span<const Ref> operands, runtime::Device& device) {
  std::vector<Ref> results;
  results.reserve(op.results.size());
  for (const Op::Result& result : op.results) results.push_back(result.updates >= 0 ? operands[result.updates] : Ref());
  execute(op, operands, results, {}, device);
  return results;
}

void run_ops(std::span<Node* const> targets) {
  const Evaluating undisturbed;
  const platform::DefaultFloatMode float_mode;
  // The graph of one target is small, and so is what is alive at any time.
  for (Node* target : targets) {
    if (!target->needs_ops) continue;
    // A call may evaluate and free other nodes on its way. Holding them would keep them from being updated in place.
    std::vector<std::weak_ptr<Node>> calls;
    const Subgraph before(std::array{target});
    for (const Node* node : before.nodes()) {
      for (const Ref& operand : node->operands) {
        if (must_call(*operand.node)) calls.push_back(operand.node);
      }
    }
    for (const std::weak_ptr<Node>& call : calls) {
      if (const std::shared_ptr<Node> node = call.lock(); node != nullptr && node->call != nullptr) {
        mark_ops_done(node->operands);
        run(*node);
      }
    }
    mark_ops_done(target->operands);
    if (must_call(*target)) run(*target);
    target->needs_ops = false;
  }
}

bool store_joins(std::span<Node* const> nodes) {
  // Storing one may store or free others.
  std::vector<std::weak_ptr<Node>> joins;
  for (const Node* node : nodes) {
    if (node->call != nullptr) joins.push_back(node->call->first());
  }
  for (const std::weak_ptr<Node>& each : joins) {
    if (const std::shared_ptr<Node> node = each.lock(); node != nullptr && node->call != nullptr) run(*node);
  }
  return !joins.empty();
}

void evaluate_in_order(std::span<Node* const> targets) {
  const Evaluating undisturbed;
  const platform::DefaultFloatMode float_mode;
  SmallVector<Node*> waiting(targets.begin(), targets.end());
  std::ranges::sort(waiting, std::greater(), &Node::serial);
  // A call may free others on its way, and holding them would keep them from being updated in place.
  std::map<uint64_t, std::weak_ptr<Node>> calls;
  const Subgraph whole(targets);
  for (const Node* node : whole.nodes()) {
    const bool is_due =
        must_call(*node) || (node->call != nullptr && whole.is_held(*node) && std::ranges::count(targets, node) > 0);
    if (is_due) calls.emplace(node->serial, node->call->first());
  }
  for (const auto& [serial, call] : calls) {
    const std::shared_ptr<Node> node = call.lock();
    if (node == nullptr || node->call == nullptr) continue;
    SmallVector<Node*> due;
    for (; !waiting.empty() && waiting.back()->serial < serial; waiting.pop_back()) due.push_back(waiting.back());
    // The call itself deals with the operands that it updates or places.
    const Op& op = node->call->op;
    for (int i = 0; i < length(node->operands) - length(op.places); ++i) {
      if (std::ranges::count(op.results, i, &Op::Result::updates) == 0) due.push_back(node->operands[i].node.get());
    }
    std::ranges::sort(due, {}, &Node::serial);
    evaluate(due);
    mark_ops_done(node->operands);
    run(*node);
  }
  std::ranges::reverse(waiting);
  evaluate(waiting);
}

runtime::Planner planner_of(const Node& node) {
  const Op& op = node.call->op;
  const Ref result = stored(nullptr, 0, node.size, node.dtype, {}, node.device);
  std::vector<fusion::Problem> writes;
  for (int i = 0; i < length(op.places); ++i) {
    const Ref writer = writer_of({place_in(result, op.places[i]), node.operands.end()[i - length(op.places)]});
    writes.push_back(fuse(std::array{writer.node.get()}, Keep::none).steps.back().problem);
  }
  const std::vector<runtime::Tensor> tensors = tensors_of(op, node.operands, {});
  return runtime::planner(length(tensors),
                          [call = node.call, tensors, writes = std::move(writes)](runtime::Plan& plan) {
                            for (const fusion::Problem& problem : writes) fusion::plan_problem(plan, problem);
                            add_launches(plan, call->op, tensors);
                          });
}

Ref writer_of(const Write& write) {
  Ref copy = row_major_copy(write.values);
  copy.node->destination = std::make_unique<Ref>(write.place);
  return copy;
}

void write(std::span<const Write> writes) {
  std::vector<Ref> writers;
  SmallVector<Node*> nodes;
  for (const Write& write : writes) {
    if (write.place.view.size() > 0) nodes.push_back(writers.emplace_back(writer_of(write)).node.get());
  }
  evaluate(nodes);
}

}  // namespace isobit::graph
