#include "graph/fusion.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "base/check.h"
#include "base/key.h"

namespace isobit::graph {
namespace {

class KernelGrouper {
 public:
  KernelGrouper(const Subgraph& graph, std::span<Node* const> targets, Keep keep)
      : graph_(graph),
        boundaries_(choose_boundaries(graph_, targets, keep)),
        producer_(graph_.size(), -1),
        last_reader_(graph_.size(), -1) {}

  FusionPlan run() {
    for (Fused& own : inline_each()) place(std::move(own));
    FusionPlan plan;
    for (Node* node : graph_.nodes()) {
      if (node->call != nullptr && comes_from_call(*node)) plan.calls.push_back(node);
      if (node->is_op() && !comes_from_call(*node) && !is_stored(*node)) plan.inlined.push_back(node);
    }
    const SmallVector<int> last_need = find_last_needs();
    plan.steps.reserve(kernels_.size());
    for (Fused& fused : kernels_) {
      Step& step = plan.steps.emplace_back(add_stores(std::move(fused)));
      for (Step::Input& input : step.inputs)
        input.is_last_use = last_need[input.node->number] == length(plan.steps) - 1;
    }
    // A slice of a join leaves out some parts, and nothing may read a boundary among those.
    std::erase_if(plan.steps, [](const Step& step) { return step.outputs.empty(); });
    return plan;
  }

 private:
  bool comes_from_call(const Node& node) const {
    return node.kind == Node::Kind::result || (node.call != nullptr && boundaries_.is_boundary[node.number]);
  }

  /// A kernel for each boundary alone, operands first. Adds boundaries until every one can have that.
  std::vector<Fused> inline_each() {
    std::vector<Fused> alone;
    for (bool has_cut = true; std::exchange(has_cut, false);) {
      alone.clear();
      for (Node* node : graph_.nodes()) {
        if (!boundaries_.is_boundary[node->number] || comes_from_call(*node)) continue;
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

/// Graphs have one key if they differ only in their data and their constants.
void write_structure(std::string& key, const Subgraph& graph, std::span<Node* const> targets, Keep keep) {
  key.clear();
  append_key(key, targets[0]->device.capacity(), keep, runtime::current_options().fusion.value_or(true),
             targets.size());
  for (const Node* target : targets) append_key(key, target->number);
  for (const Node* node : graph.nodes()) {
    append_key(key, static_cast<const NodeAttributes&>(*node));
    append_key(key, graph.is_held(*node), node->stream.get(), node->call != nullptr, node->destination != nullptr,
               node->windows != nullptr, length(node->operands));
    if (node->windows) append_key(key, *node->windows);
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
    for (Step& step : plan.steps) std::ranges::transform(step.constants, step.problem.scalars.begin(), &Node::value);
    return plan;
  }

 private:
  FusionPlan plan_;
  SmallVector<int> numbers_;
};

}  // namespace

FusionPlan fuse(std::span<Node* const> targets, Keep keep) {
  const Subgraph graph(targets);
  // A loop meets the same graphs again and again, and planning a small one takes longer than running it. So a thread
  // remembers plans for graphs of this many nodes in all, which takes a few megabytes.
  constexpr int most_nodes = 8192;
  thread_local std::unordered_map<std::string, PlanPattern> patterns;
  thread_local int nodes = 0;
  thread_local std::string key;
  if (targets.empty() || graph.size() > most_nodes) return KernelGrouper(graph, targets, keep).run();

  write_structure(key, graph, targets, keep);
  if (const auto found = patterns.find(key); found != patterns.end()) return found->second.on(graph);
  FusionPlan plan = KernelGrouper(graph, targets, keep).run();
  if (nodes + graph.size() > most_nodes) {
    patterns.clear();
    nodes = 0;
  }
  nodes += graph.size();
  patterns.try_emplace(key, plan);
  return plan;
}

}  // namespace isobit::graph
