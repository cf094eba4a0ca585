#include "transforms/program/recording.h"

#include <algorithm>
#include <set>
#include <utility>

#include "graph/evaluate.h"
#include "graph/op.h"
#include "isobit/manipulation.h"
#include "math/indices.h"
#include "ops/arguments.h"
#include "ops/indexing/deferred_errors.h"

namespace isobit::transforms {
namespace {

using bridge::Program;
using graph::Node;
using graph::Ref;
using layout::View;

SmallVector<Node*> nodes_of(std::span<const Ref> refs) {
  SmallVector<Node*> nodes;
  for (const Ref& ref : refs) {
    if (ref.view.size() > 0) nodes.push_back(ref.node.get());
  }
  return nodes;
}

/// The same values, as all of a node. Others may read a constant or positions for nothing, so those are never stored.
Ref as_whole_node(const Ref& x) {
  const bool is_generated = x.node->kind == Node::Kind::constant || x.node->kind == Node::Kind::position;
  return graph::is_whole(x) && !is_generated ? x : graph::row_major_copy(x);
}

/// A write, with its axes in the order of the input's memory.
struct Update {
  int input;
  View place;
  Ref values;
};

class ProgramRecorder {
 public:
  ProgramRecorder(runtime::Tape& tape, const std::vector<Program::Input>& inputs) : tape_(tape), inputs_(inputs) {
    for (const auto [size, dtype, skipped_bytes] : inputs) {
      const auto buffer = tape.placeholder(skipped_bytes + size * itemsize(dtype));
      recorded_.slots.push_back(tape.slot_of(*buffer));
      held_.push_back(whole_input(length(held_)));
    }
  }

  RecordedProgram record(const Program::Function& function) {
    take_effects(function);
    const std::vector<Ref> late_faults = make_early_checks();
    if (!late_faults.empty()) results_.push_back(first_of(late_faults));

    const auto held = tape_.device.lock();
    std::vector<Ref> targets = plan_updates();
    targets.insert(targets.end(), results_.begin(), results_.end());
    graph::evaluate_in_order(nodes_of(targets));
    claim_results();
    write_back();
    if (!late_faults.empty()) {
      recorded_.late_fault = recorded_.slots.back();
      recorded_.slots.pop_back();
    }
    return std::move(recorded_);
  }

 private:
  Ref whole_input(int input) {
    const auto [size, dtype, skipped_bytes] = inputs_[input];
    if (size == 0) return graph::empty({0}, dtype, tape_.device);
    return graph::stored(tape_.placeholder_of(recorded_.slots[input]), skipped_bytes / itemsize(dtype), size, dtype,
                         View::row_major({size}), tape_.device);
  }

  int slot_of(const Node& node) { return node.buffer != nullptr ? tape_.slot_of(*node.buffer) : -1; }

  void take_effects(const Program::Function& function) {
    // A store's check is collected like any other, so it must join no queue.
    const ops::TracedStores stores(tape_.device);
    const graph::Checks::Collector collector(faults_);
    const Program::Effects effects = function(std::vector<Array>(held_.begin(), held_.end()));
    std::set<const Node*> seen;
    for (const Array& result : effects.results) {
      // A copy that is known now can share a kernel.
      const Ref& ref = result.impl();
      const bool is_new = seen.insert(ref.node.get()).second && ref.node->buffer == nullptr;
      results_.push_back(is_new ? as_whole_node(ref) : graph::row_major_copy(ref));
    }
    for (const auto& [input, strides, offset, values] : effects.writes) {
      if (values.size() == 0) continue;
      Axes order = layout::axes_in_order(values.ndim());
      std::ranges::stable_sort(order, std::greater(), [&, &steps = strides](int64_t axis) { return steps[axis]; });
      const View place{layout::permuted(values.shape(), order), layout::permuted(strides, order), offset};
      updates_.push_back({input, place, permute_dims(values, order).impl()});
      recorded_.writes = true;
    }
  }

  static Ref first_of(const std::vector<Ref>& faults) {
    Ref first = graph::row_major_copy(faults[0]);
    for (const Ref& fault : std::span(faults).subspan(1))
      first = graph::apply(math::first_fault_op, {first, fault}, math::fault_dtype);
    return first;
  }

  /// Returns the other checks: those that follow a store into an input, which would have to copy it if they came first.
  std::vector<Ref> make_early_checks() {
    const auto held = tape_.device.lock();
    std::set<const Node*> written;
    for (const Update& update : updates_) written.insert(held_[update.input].node.get());
    const graph::Subgraph graph(nodes_of(faults_));
    std::vector<bool> is_late(graph.size(), false);
    for (const Node* node : graph.nodes()) {
      const auto updates_an_input = [&](const graph::Op::Result& result) {
        return result.updates >= 0 && written.contains(node->operands[result.updates].node.get());
      };
      is_late[node->number] =
          (node->call != nullptr && std::ranges::any_of(node->call->op.results, updates_an_input)) ||
          std::ranges::any_of(node->operands, [&](const Ref& operand) { return is_late[operand.node->number]; });
    }
    std::vector<Ref> early;
    std::vector<Ref> late;
    for (Ref& fault : std::exchange(faults_, {}))
      (is_late[fault.node->number] ? late : early).push_back(std::move(fault));
    if (!early.empty()) {
      const Ref first = first_of(early);
      graph::evaluate_in_order(std::array{first.node.get()});
      recorded_.early_fault = slot_of(*first.node);
    }
    recorded_.early_launches = length(tape_.entries);
    return late;
  }

  /// Returns the nodes to evaluate. An input that nothing reads is written at once. Any other is offered to its new
  /// values, which take it over if the graph finds that safe.
  std::vector<Ref> plan_updates() {
    std::vector<Ref> all = results_;
    for (const Update& update : updates_) all.push_back(update.values);
    std::set<int> read_slots;
    const graph::Subgraph graph(nodes_of(all));
    for (const Node* node : graph.nodes()) read_slots.insert(slot_of(*node));

    std::vector<Ref> targets;
    for (Update& update : std::exchange(updates_, {})) {
      const int slot = recorded_.slots[update.input];
      if (!read_slots.contains(slot)) {
        targets.push_back(graph::writer_of({{held_[update.input].node, update.place}, update.values}));
        continue;
      }
      update.values = as_whole_node(update.values);
      if (update.place.is_row_major() && update.place.size() == inputs_[update.input].size) {
        update.values.node->replaced_slot = slot;
        held_[update.input] = {};
      }
      targets.push_back(updates_.emplace_back(std::move(update)).values);
    }
    return targets;
  }

  /// Gives each result a slot that is no input's, no constant's and no other result's.
  void claim_results() {
    std::set<int> taken(recorded_.slots.begin(), recorded_.slots.end());
    taken.insert(recorded_.early_fault);
    for (Ref& result : results_) {
      const Node& node = *result.node;
      if (node.size == 0) {
        recorded_.slots.push_back(tape_.slot_of(*tape_.placeholder(0)));
        continue;
      }
      if (!tape_.owns(*node.buffer) || node.buffer->bytes() != node.bytes() || taken.contains(slot_of(node)))
        result = copy_of(result);
      taken.insert(recorded_.slots.emplace_back(slot_of(*result.node)));
    }
  }

  static Ref copy_of(const Ref& x) {
    Ref copy = graph::row_major_copy(x);
    graph::evaluate(copy);
    return copy;
  }

  /// Copies in the new values that were computed elsewhere.
  void write_back() {
    std::set<int> written;
    for (const Update& update : updates_) written.insert(recorded_.slots[update.input]);
    std::vector<graph::Write> writes;
    for (const auto& [input, place, values] : updates_) {
      const Ref whole = whole_input(input);
      const int slot = slot_of(*values.node);
      const bool is_in_place = slot == recorded_.slots[input] && place.is_row_major() &&
                               values.node->offset == whole.node->offset + place.offset;
      if (!is_in_place) writes.push_back({{whole.node, place}, written.contains(slot) ? copy_of(values) : values});
    }
    graph::write(writes);
  }

  runtime::Tape& tape_;
  const std::vector<Program::Input>& inputs_;
  /// Nothing takes over the buffer of an input while it is held here.
  std::vector<Ref> held_;
  std::vector<Ref> faults_;
  std::vector<Ref> results_;
  std::vector<Update> updates_;
  RecordedProgram recorded_;
};

}  // namespace

RecordedProgram record_program(runtime::Tape& tape, const Program::Function& function,
                               const std::vector<Program::Input>& inputs) {
  return ProgramRecorder(tape, inputs).record(function);
}

}  // namespace isobit::transforms
