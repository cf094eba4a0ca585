#include <algorithm>
#include <array>
#include <optional>

#include "graph/fusion.h"
#include "graph/record.h"

namespace isobit::graph {
namespace {

/// What it takes to compute a node inside its reader. A node that is reached by several paths counts once for each.
struct Inlined {
  /// Past these, storing a node and reading it back is cheaper than computing it in two kernels.
  static constexpr int most_reads = 2;
  static constexpr int most_cost = 100;
  /// Below this, computing a node again and again is no slower than reading it.
  static constexpr int least_cost = 20;

  /// Past this many reads, a node is a stencil, and a stencil of it would read more than two kernels do.
  static constexpr int most_shifted_reads = 3;
  static constexpr int64_t launch_cost = 1 << 21;

  int reads = 0;
  int cost = 0;
  int64_t largest_input = 0;
  bool repeats_work = false;
  /// It is a reduction, or a function of all of one that is no larger.
  bool follows_reduction = false;
  /// It is or needs a shift or a join.
  bool has_borders = false;
  /// Of a join, with those of any among them that are joins along the same axis.
  int parts = 0;

  void become_stored() {
    reads = 1;
    cost = 0;
    parts = 0;
    has_borders = false;
  }

  bool is_heavy() const { return reads > most_reads || cost > most_cost; }

  /// Whether it is better stored than computed at several places for each element.
  bool is_heavy_to_shift(int64_t size) const {
    return reads > most_shifted_reads || cost > most_cost || (cost >= 2 * least_cost && size >= launch_cost / cost);
  }

  /// Whether computing its `size` elements `uses` times in all would waste more than a launch of its own costs.
  bool is_wasteful(int64_t size, int64_t uses) const {
    constexpr int least_repeats = 8;
    return cost >= least_cost && uses / least_repeats >= size && uses * cost >= launch_cost;
  }
};

/// The first few boundaries that would each inline a node.
struct Owners {
  std::array<int, 3> numbers{};
  int count = 0;

  void add(const Owners& others) {
    for (const int number : std::span(others.numbers).first(others.count)) {
      if (count < length(numbers) && std::ranges::count(std::span(numbers).first(count), number) == 0)
        numbers[count++] = number;
    }
  }
};

/// Where in a node its readers look, as far as shifts and joins make those places differ.
struct Places {
  struct Place {
    /// The nearest shift or join on the way, and which of its operands.
    int through = -1;
    int operand = 0;
    int64_t offset = 0;

    bool operator==(const Place&) const = default;
  };

  std::optional<Place> first{};
  bool are_several = false;

  /// Those at which a node looks into an operand.
  Places through(const Node& node, int operand, bool has_borders) const {
    Place place = node.lays() ? Place{node.number, operand} : first.value_or(Place{});
    if (has_borders) place.offset += node.operands[operand].view.offset;
    return {place, are_several};
  }

  void add(const Places& others) {
    are_several = are_several || others.are_several || (first && first != others.first);
    first = others.first;
  }
};

/// The fraction of a device's memory that an array may take without being asked for.
constexpr int spare_share = 64;

/// A generated or broadcast array can be far larger than memory, and then it is never stored unasked.
bool is_affordable(const Node& node, const Inlined& inlined) {
  return node.size <= inlined.largest_input || node.size * itemsize(node.dtype) <= node.device.capacity() / spare_share;
}

/// Whether an operand is computed once, before it is broadcast. What follows a reduction is, in the reduction's kernel.
bool is_computed_before_spreading(const Ref& operand, const Inlined& inlined) {
  if (!operand.view.is_broadcast()) return false;
  return inlined.follows_reduction ||
         (inlined.is_wasteful(operand.node->size, operand.view.size()) && is_affordable(*operand.node, inlined));
}

/// Whether an operand has yet to be stored for the op to read it. A gather from a constant is that constant.
bool needs_storing(const Node& node, int operand) {
  const Node::Kind kind = node.operands[operand].node->kind;
  return node.reads_from_memory(operand) && kind != Node::Kind::stored &&
         (kind != Node::Kind::constant || node.kind == Node::Kind::matmul);
}

/// Whole rows are read as vectors. Where neighbours have indices of their own, each is a load.
int cost_of_gather(const layout::View& offsets) {
  return offsets.rank() > 0 && offsets.strides.back() != 0 ? Inlined::least_cost : 0;
}

/// Its readers do as well to read its operands, which are no larger.
bool is_as_cheap_as_its_operand(const Node& node) {
  if (node.lays()) return true;
  return node.op == &math::astype_op && itemsize(node.dtype) > itemsize(node.operands[0].node->dtype);
}

/// A reader of a join computes every part for each element, and is slow where its vectors lie across parts. Neither
/// shows in a small one.
bool is_quicker_by_parts(const Node& node, const Inlined& inlined) {
  constexpr int most_parts = 8;
  constexpr int most_cost = 64;
  constexpr int64_t least_size = 1 << 16;
  constexpr int64_t least_run = 16;
  if (node.kind != Node::Kind::join || node.call == nullptr) return false;
  const Shape shape = node.shape();
  const int64_t runs = layout::element_count({shape.begin() + node.laying.axis, shape.end()});
  return inlined.parts > most_parts ||
         (node.size >= least_size && (inlined.cost > most_cost || runs < least_run * length(node.operands)));
}

bool is_better_shared(const Node& node, const Inlined& own, const Owners& owners, const Places& places) {
  const bool is_shared =
      owners.count > (own.is_heavy() ? 1 : 2) || (places.are_several && own.is_heavy_to_shift(node.size));
  return is_quicker_by_parts(node, own) || (is_shared && !is_as_cheap_as_its_operand(node));
}

/// The nodes that are stored whatever else is chosen.
SmallVector<bool> find_stored(const Subgraph& graph, std::span<Node* const> targets) {
  SmallVector<bool> is_stored(graph.size(), false);
  for (const Node* target : targets) is_stored[target->number] = true;
  for (const Node* node : graph.nodes()) {
    for (int i = 0; i < length(node->operands); ++i)
      is_stored[node->operands[i].node->number] |= needs_storing(*node, i);
  }
  return is_stored;
}

/// Each element of a shift or a join reads one operand.
void survey_laid(const Node& node, const Ref& operand, const Inlined& below, Inlined& own) {
  constexpr int choice_cost = 2;
  own.has_borders = true;
  own.repeats_work = own.repeats_work || below.repeats_work;
  own.largest_input = std::min(own.largest_input + below.largest_input, max_elements);
  own.reads = std::max(own.reads, below.reads);
  own.cost = std::min(own.cost + below.cost + choice_cost, Inlined::most_cost + 1);
  if (node.kind != Node::Kind::join) return;
  own.parts += operand.node->laying.axis == node.laying.axis ? std::clamp(below.parts, 1, most_pending_ops) : 1;
}

SmallVector<Inlined> survey(const Subgraph& graph, std::span<Node* const> targets) {
  const SmallVector<bool> is_stored = find_stored(graph, targets);
  SmallVector<Inlined> all(graph.size());
  for (const Node* node : graph.nodes()) {
    Inlined& own = all[node->number];
    own.repeats_work = node->is_op() && node->was_inlined;
    own.follows_reduction = node->reduces();
    if (node->kind == Node::Kind::stored || node->kind == Node::Kind::result || node->combines()) {
      own.reads = 1;
      own.largest_input = node->size;
    }
    const bool gathers = node->kind == Node::Kind::gather;
    if (gathers) {
      own.reads = 1;
      own.cost = cost_of_gather(node->operands[0].view);
      own.largest_input = node->operands[1].node->size;
    } else if (node->kind == Node::Kind::apply) {
      own.cost = node->op->cost_in(node->dtype);
    } else if (!node->lays()) {
      continue;
    }
    for (int i = 0; i < (gathers ? 1 : length(node->operands)); ++i) {
      const Ref& operand = node->operands[i];
      Inlined below = all[operand.node->number];
      if (is_stored[operand.node->number]) below.become_stored();
      if (node->lays()) {
        survey_laid(*node, operand, below, own);
        continue;
      }
      own.has_borders = own.has_borders || below.has_borders;
      const bool is_spread = operand.node->size < node->size;
      own.largest_input = std::max(own.largest_input, below.largest_input);
      own.repeats_work = own.repeats_work || below.repeats_work;
      // A slice cannot share the reduction's kernel, so storing it would take a launch of its own.
      own.follows_reduction = own.follows_reduction || (below.follows_reduction && operand.node->size == node->size);
      if (is_spread || (i > 0 && operand.node == node->operands[i - 1].node)) continue;
      own.reads = std::min(own.reads + below.reads, Inlined::most_shifted_reads + 1);
      own.cost = std::min(own.cost + below.cost, Inlined::most_cost + 1);
    }
  }
  return all;
}

}  // namespace

Boundaries choose_boundaries(const Subgraph& graph, std::span<Node* const> targets, Keep keep) {
  const bool fuses = runtime::current_options().fusion.value_or(true);
  const SmallVector<Inlined> inlined = survey(graph, targets);
  SmallVector<bool> is_wanted(graph.size(), false);
  for (const Node* target : targets) is_wanted[target->number] = true;
  SmallVector<bool> is_boundary = is_wanted;

  SmallVector<Owners> owners(graph.size());
  SmallVector<Places> places(graph.size());
  for (int number = graph.size() - 1; number >= 0; --number) {
    const Node& node = *graph.nodes()[number];
    if (!node.is_op()) continue;
    const Inlined& own = inlined[number];
    const bool can_store = is_affordable(node, own);
    const bool saves_work = keep == Keep::all_held || (keep == Keep::reused && own.repeats_work);
    const bool is_worth_keeping = own.follows_reduction || node.combines() || (can_store && saves_work);
    const bool is_worth_sharing = can_store && is_better_shared(node, own, owners[number], places[number]);
    if (!fuses || node.ends_chain || (graph.is_held(node) && is_worth_keeping)) is_wanted[number] = true;
    if (is_wanted[number] || node.combines() || node.kind == Node::Kind::result || is_worth_sharing)
      is_boundary[number] = true;

    if (is_boundary[number]) {
      owners[number] = {{number}, 1};
      places[number] = {};
    }
    for (int i = 0; i < length(node.operands); ++i) {
      const Ref& operand = node.operands[i];
      const Node& below = *operand.node;
      is_boundary[below.number] |= needs_storing(node, i);
      if (!below.is_op()) continue;
      is_wanted[below.number] |= node.kind == Node::Kind::result || (node.call != nullptr && is_boundary[number]);
      places[below.number].add(places[number].through(node, i, inlined[below.number].has_borders));
      owners[below.number].add(owners[number]);
      if (below.stream != node.stream || is_computed_before_spreading(operand, inlined[below.number]))
        is_boundary[below.number] = true;
    }
  }
  return {std::move(is_boundary), std::move(is_wanted)};
}

}  // namespace isobit::graph
