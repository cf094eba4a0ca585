#include <algorithm>

#include "base/interrupts.h"
#include "base/platform.h"
#include "graph/direct/words.h"
#include "graph/op.h"
#include "graph/pinning.h"
#include "ir/interpreter.h"
#include "math/formulas.h"
#include "runtime/profiler.h"

namespace isobit::graph {
namespace {

/// Past this many instructions, an op on more than a few elements is quicker in a compiled kernel.
constexpr int most_direct_cost = 1024;
constexpr int few_elements = 8;

/// Whether the Op only puts its operands in their places, as a store or a concat does.
bool only_places(const Node& node) {
  const auto has_its_dtype = [&](const Ref& operand) { return operand.node->dtype == node.dtype; };
  return node.call != nullptr && !node.call->op.attributes.plan && node.call->op.results.size() == 1 &&
         std::ranges::all_of(node.operands, has_its_dtype);
}

bool is_plain_product(const Node& node) {
  return node.extent.order == nullptr && node.windows == nullptr && (node.dtype == float32 || node.dtype == float64) &&
         node.operands[0].node->dtype == node.dtype && node.operands[1].node->dtype == node.dtype;
}

/// Whether it can be computed directly, given its operands.
bool is_tiny(const Node& node) {
  const auto is_tiny_view = [](const Ref& operand) {
    const int64_t size = operand.view.size();
    return size > 0 && size <= most_tiny_elements;
  };
  if (node.size > most_tiny_elements || !std::ranges::all_of(node.operands, is_tiny_view)) return false;
  switch (node.kind) {
    case Node::Kind::constant:
    case Node::Kind::position:
    case Node::Kind::shift:
    case Node::Kind::join:
    case Node::Kind::gather: return true;
    case Node::Kind::apply:
      return node.size <= few_elements ||
             node.size * node.op->cost_in(node.operands[0].node->dtype) <= most_direct_cost;
    case Node::Kind::result: return only_places(node);
    case Node::Kind::reduce: return node.extent.block == 0 || node.extent.block >= most_tiny_elements;
    case Node::Kind::matmul: return is_plain_product(node);
    default: return false;
  }
}

math::OperandDtypes operand_dtypes(const Node& node) {
  math::OperandDtypes dtypes;
  for (const Ref& operand : node.operands) dtypes.push_back(operand.node->dtype);
  return dtypes;
}

/// The same elements, with the axes in the set first. So each leaf of a reduction is a run with a word for each result.
layout::View with_axes_first(const layout::View& view, uint64_t axes) {
  layout::View moved{{}, {}, view.offset};
  for (const uint64_t wanted : {1, 0}) {
    for (int axis = 0; axis < view.rank(); ++axis) {
      if ((axes >> axis & 1) != wanted) continue;
      moved.shape.push_back(view.shape[axis]);
      moved.strides.push_back(view.strides[axis]);
    }
  }
  return moved;
}

int64_t through_border(fusion::Border border, int64_t index, int64_t extent) {
  const int64_t nearest = std::clamp<int64_t>(index, 0, extent - 1);
  switch (border) {
    case fusion::Border::edge: return nearest;
    case fusion::Border::wrap: return (index + extent) % extent;
    case fusion::Border::reflect: return 2 * nearest - index;
    case fusion::Border::symmetric: return 2 * nearest - index + std::clamp<int64_t>(index - nearest, -1, 1);
    default: return index;
  }
}

/// The words of a graph's pending ops. A complex node has all its real parts first.
class TinyGraph {
 public:
  explicit TinyGraph(const Subgraph& graph) {
    int count = 0;
    for (const Node* node : graph.nodes()) {
      starts_.push_back(count);
      if (node->is_op()) count += static_cast<int>(node->size) * part_count(node->dtype);
    }
    words_.resize(count);
  }

  /// Returns false if it has no formula.
  bool compute(const Node& node) {
    switch (node.kind) {
      case Node::Kind::apply: return apply(node);
      case Node::Kind::reduce: return reduce(node);
      case Node::Kind::matmul: return multiply(node);
      case Node::Kind::gather: gather(node); return true;
      case Node::Kind::shift:
      case Node::Kind::join: lay(node); return true;
      default: place(node); return true;
    }
  }

  void store(const Node& node, const runtime::Buffer& buffer) {
    const TinyPositions all(layout::View{{node.size}, {1}});
    const TinyPositions to = node.destination ? TinyPositions(in_buffer(*node.destination)) : all;
    for (int part = 0; part < part_count(node.dtype); ++part) {
      Run words;
      load(node, all, part, words.data());
      store_words(buffer, node.dtype, to, part, words.data());
    }
  }

 private:
  using Run = std::array<uint64_t, most_tiny_elements>;

  uint64_t* words_of(const Node& node, int part) { return &words_[starts_[node.number] + part * node.size]; }

  void load(const Node& node, const TinyPositions& at, int part, uint64_t* into) {
    if (!node.is_op()) return load_words(node, at, part, into);
    const uint64_t* const words = words_of(node, part);
    for (int i = 0; i < at.size(); ++i) into[i] = words[at[i]];
  }

  void take_outputs(const Node& node, ir::Formula& formula) {
    formula.run();
    for (int part = 0; part < part_count(node.dtype); ++part)
      std::copy_n(formula.output(part), node.size, words_of(node, part));
  }

  bool apply(const Node& node) {
    ir::Formula* const formula = math::formula_of(*node.op, operand_dtypes(node), node.dtype);
    if (formula == nullptr) return false;
    formula->set_lanes(static_cast<int>(node.size));
    int input = 0;
    for (const auto& [operand, view] : node.operands) {
      const TinyPositions at(view);
      for (int part = 0; part < part_count(operand->dtype); ++part) load(*operand, at, part, formula->input(input++));
    }
    take_outputs(node, *formula);
    return true;
  }

  void gather(const Node& node) {
    const Ref& offsets = node.operands[0];
    const Ref& source = node.operands[1];
    Run steps;
    load(*offsets.node, TinyPositions(offsets.view), 0, steps.data());
    TinyPositions at(source.view);
    for (int i = 0; i < at.size(); ++i) at[i] += static_cast<int64_t>(steps[i]);
    for (int part = 0; part < part_count(node.dtype); ++part) load(*source.node, at, part, words_of(node, part));
  }

  void lay(const Node& node) {
    const Shape shape = node.shape();
    const auto [axis, start, border] = node.laying;
    const int64_t inner = layout::row_major_strides(shape)[axis];
    for (int part = 0; part < part_count(node.dtype); ++part) {
      uint64_t* const words = words_of(node, part);
      int64_t first = start;
      for (const auto& [operand, view] : node.operands) {
        Run values;
        load(*operand, TinyPositions(view), part, values.data());
        const int64_t extent = view.shape[axis];
        for (int64_t run = 0; run < node.size / inner; ++run) {
          const int64_t index = through_border(border, run % shape[axis] - first, extent);
          if (index >= 0 && index < extent)
            std::copy_n(&values[(run / shape[axis] * extent + index) * inner], inner, words + run * inner);
        }
        first += extent;
      }
    }
  }

  void place(const Node& node) {
    const Op& op = node.call->op;
    const int first_placed = length(node.operands) - length(op.places);
    for (int part = 0; part < part_count(node.dtype); ++part) {
      uint64_t* const words = words_of(node, part);
      if (const int old = op.results[0].updates; old >= 0)
        load(*node.operands[old].node, TinyPositions(node.operands[old].view), part, words);
      for (int i = 0; i < length(op.places); ++i) {
        const Ref& operand = node.operands[first_placed + i];
        Run values;
        load(*operand.node, TinyPositions(operand.view), part, values.data());
        const TinyPositions to(op.places[i]);
        for (int j = 0; j < to.size(); ++j) words[to[j]] = values[j];
      }
    }
  }

  /// Gives a run for each part of each operand, in the order of `with_axes_first`.
  SmallVector<Run> leaves_of(const Node& node) {
    SmallVector<Run> fields;
    for (const auto& [operand, view] : node.operands) {
      const TinyPositions at(with_axes_first(view, node.extent.axes));
      for (int part = 0; part < part_count(operand->dtype); ++part)
        load(*operand, at, part, fields.emplace_back().data());
    }
    return fields;
  }

  bool project(const Node& node, const math::OperandDtypes& dtypes, std::span<const Run> totals) {
    ir::Formula* const formula = math::projecting_formula(*node.reduction, dtypes, node.dtype);
    if (formula == nullptr) return false;
    formula->set_lanes(static_cast<int>(node.size));
    for (int field = 0; field < length(totals); ++field)
      std::copy_n(totals[field].data(), node.size, formula->input(field));
    take_outputs(node, *formula);
    return true;
  }

  /// Each round is one level of the tree.
  bool reduce(const Node& node) {
    const math::OperandDtypes dtypes = operand_dtypes(node);
    ir::Formula* const combine = math::combining_formula(*node.reduction, dtypes);
    if (combine == nullptr) return false;
    SmallVector<Run> fields = leaves_of(node);
    const int64_t results = node.size;
    for (int64_t count = node.operands[0].view.size() / results; count > 1; count = (count + 1) / 2) {
      const int64_t paired = count / 2 * results;
      combine->set_lanes(static_cast<int>(paired));
      for (int field = 0; field < length(fields); ++field) {
        for (int64_t lane = 0; lane < paired; lane += results) {
          std::copy_n(&fields[field][2 * lane], results, combine->input(field) + lane);
          std::copy_n(&fields[field][2 * lane + results], results, combine->input(length(fields) + field) + lane);
        }
      }
      combine->run();
      for (int field = 0; field < length(fields); ++field) {
        std::copy_n(combine->output(field), paired, fields[field].data());
        if (count % 2 != 0) std::copy_n(&fields[field][2 * paired], results, &fields[field][paired]);
      }
    }
    return project(node, dtypes, fields);
  }

  /// A tiny product is a single chain.
  bool multiply(const Node& node) {
    const SmallVector<Run> factors = leaves_of(node);
    std::array<Run, 1> totals{};
    const std::span sums(totals[0].data(), node.size);
    for (int64_t first = 0; first < node.operands[0].view.size(); first += node.size) {
      ir::compute_lanes(ir::Opcode::fma, node.dtype, node.dtype, sums, &factors[0][first], &factors[1][first],
                        sums.data());
    }
    return project(node, {node.dtype}, totals);
  }

  SmallVector<int, 64> starts_;
  SmallVector<uint64_t, 256> words_;
};

/// The nodes to store, operands first: the targets, and as in fusion, the results that arrays hold if `keep` says so.
SmallVector<Node*> choose_stored(const Subgraph& graph, std::span<Node* const> targets, Keep keep) {
  const auto is_recomputed = [](const Node* node) { return node->is_op() && node->was_inlined; };
  const bool keeps_held =
      keep == Keep::all_held || (keep == Keep::reused && std::ranges::any_of(graph.nodes(), is_recomputed));
  SmallVector<Node*> stored;
  for (Node* node : graph.nodes()) {
    const bool is_kept = (keeps_held && node->is_op()) || node->kind == Node::Kind::result;
    if (graph.is_held(*node) && (is_kept || std::ranges::count(targets, node) > 0)) stored.push_back(node);
  }
  return stored;
}

}  // namespace

bool computes_directly(const runtime::Device& device) {
  if (device.only_interprets() || !device.is_host()) return false;
  const Options& options = runtime::current_options();
  return options.jit.value_or(Jit::automatic) == Jit::automatic && options.fusion.value_or(true) &&
         !runtime::is_tracing() && !runtime::profiler::is_on();
}

bool evaluate_directly(std::span<Node* const> pending, Keep keep) {
  if (pending.empty()) return true;
  runtime::Device& device = pending[0]->device;
  if (!computes_directly(device) || !std::ranges::all_of(pending, [](const Node* node) { return is_tiny(*node); }))
    return false;
  const Subgraph graph(pending);
  if (!std::ranges::all_of(graph.nodes(), [](const Node* node) { return !node->is_op() || is_tiny(*node); }))
    return false;

  interrupts::check();
  const Evaluating undisturbed;
  const platform::DefaultFloatMode float_mode;
  TinyGraph words(graph);
  for (const Node* node : graph.nodes()) {
    if (node->is_op() && !words.compute(*node)) return false;
  }
  const SmallVector<Node*> stored = choose_stored(graph, pending, keep);
  std::vector<std::shared_ptr<runtime::Buffer>> buffers;
  buffers.reserve(stored.size());
  try {
    for (const Node* node : stored) {
      buffers.push_back(node->destination ? node->destination->node->buffer
                                          : device.allocate(node->bytes(), *node->stream));
    }
  } catch (const OutOfMemoryError&) {
    return false;  // A kernel may do with less, by taking over its operands' buffers.
  }
  for (Node* node : graph.nodes()) node->was_inlined = node->is_op() && node->kind != Node::Kind::result;
  for (int i = 0; i < length(stored); ++i) {
    words.store(*stored[i], *buffers[i]);
    buffers[i]->after_access(stored[i]->stream->mark(), true);
  }
  for (int i = 0; i < length(stored); ++i) stored[i]->become_stored(std::move(buffers[i]), 0);
  ++runtime::counters.launches;
  return true;
}

}  // namespace isobit::graph
