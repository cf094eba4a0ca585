#include <algorithm>
#include <optional>
#include <utility>

#include "base/threads.h"
#include "graph/border_axes.h"
#include "graph/fusion.h"

namespace isobit::graph {
namespace {

using fusion::Stage;
using fusion::Term;
using layout::View;

/// What a kernel spends. The limits keep compiles quick, and arguments within what every device accepts.
struct Size {
  int cost = 0;
  int ports = 0;
  int scalars = 0;

  Size operator-(const Size& other) const { return {cost - other.cost, ports - other.ports, scalars - other.scalars}; }

  /// The share of the tightest limit that is used, with `outputs` more ports.
  double load(int rank, int outputs) const {
    constexpr double most_cost = 800;
    constexpr double most_ports = 28;
    constexpr double most_arguments = 120;
    const int all_ports = ports + outputs;
    return std::max(
        {cost / most_cost, all_ports / most_ports, (all_ports * (rank + 2) + scalars + rank) / most_arguments});
  }
};

/// A kernel's reductions may have this many fields in all.
constexpr int most_fields = 8;

/// The axes that a kernel iterates over, in the order of its members' own.
struct IndexSpace {
  Shape shape;
  SmallVector<bool> is_reduced;
  int64_t block = 0;

  /// The index space of an op, without axes of size 1. A convolution keeps those, since it knows its axes by place.
  static IndexSpace of(const Node& node) {
    IndexSpace space{{}, {}, node.extent.block};
    const Shape shape = node.is_op() ? node.shape() : Shape{node.size};
    for (int axis = 0; axis < length(shape); ++axis) {
      if (shape[axis] == 1 && node.windows == nullptr) continue;
      space.shape.push_back(shape[axis]);
      space.is_reduced.push_back((node.extent.axes >> axis & 1) != 0);
    }
    return space;
  }

  void split(layout::Split where) {
    shape[where.axis] /= where.inner;
    shape.insert(shape.begin() + where.axis + 1, where.inner);
    is_reduced.insert(is_reduced.begin() + where.axis, is_reduced[where.axis]);
  }

  /// The row-major positions of the elements, or of the results.
  View view(Stage stage) const {
    View positions{shape, Strides(shape.size(), 0)};
    int64_t stride = 1;
    for (int axis = length(shape) - 1; axis >= 0; --axis) {
      if (stage == Stage::result && is_reduced[axis]) continue;
      positions.strides[axis] = stride;
      stride *= shape[axis];
    }
    return positions;
  }

  bool operator==(const IndexSpace&) const = default;
};

/// The least position that a view reaches.
int64_t first_position(const View& view) {
  int64_t position = view.offset;
  for (int axis = 0; axis < view.rank(); ++axis)
    position += std::min<int64_t>(view.strides[axis] * (view.shape[axis] - 1), 0);
  return position;
}

/// One attempt, over one space.
class Inliner {
 public:
  using Failure = std::variant<Obstacle, layout::Split>;

  Inliner(std::span<Node* const> members, const SmallVector<bool>& is_boundary, const IndexSpace& space)
      : members_(members),
        is_boundary_(is_boundary),
        space_(space),
        elements_(space.view(Stage::element)),
        borders_(fused_.problem, rank()) {}

  std::optional<Failure> run() {
    const View results = space_.view(Stage::result);
    bool has_reduced = false;
    for (Node* node : members_) {
      // Where each result has one element, sizes cannot tell the stages apart, so all after a reduction are results.
      has_reduced = has_reduced || node->reduces();
      const bool is_result =
          node->size != elements_.size() || (has_reduced && results.last_position() + 1 == node->size);
      const View& view = is_result ? results : elements_;
      if (node->size != view.last_position() + 1 || (is_result && !has_reduced)) return Obstacle{};
      if (!is_result && members_[0]->kind == Node::Kind::matmul) return Obstacle{};
      const int term = compute(*node, view, is_result ? Stage::result : Stage::element);
      if (failure_) return failure_;
      const std::optional<View> place = node->destination ? through(view, node->destination->view, *node) : view;
      if (!place) return failure_;
      const int64_t start = node->destination ? node->destination->node->offset : 0;
      fused_.members.push_back({node, term, place->strides, start + place->offset});
    }
    if (members_.size() > 1 && narrows_a_matmul()) return Obstacle{};
    if (members_.size() > 1 && size_.load(rank(), length(members_)) > 1) return Obstacle{};
    return std::nullopt;
  }

  /// Puts the reduced axes last.
  Fused finish() {
    Axes order;
    for (const bool reduced : {false, true}) {
      fused_.problem.kept_rank = length(order);
      for (int axis = 0; axis < rank(); ++axis) {
        if (space_.is_reduced[axis] == reduced) order.push_back(axis);
      }
    }
    fused_.problem.shape = space_.shape;
    fused_.problem.block = space_.block;
    fused_.problem.buffer_count = length(fused_.inputs);
    if (!std::ranges::is_sorted(order)) {
      fused_.problem.permute(order);
      for (Fused::Member& member : fused_.members) member.strides = layout::permuted(member.strides, order);
    }
    return std::move(fused_);
  }

 private:
  struct Known {
    const Node* node;
    Stage stage;
    int64_t offset;
    Strides strides;
    int term;
  };

  int rank() const { return length(space_.shape); }

  /// A kernel's vectors have as many lanes as its widest values allow.
  bool narrows_a_matmul() const {
    const fusion::Terms& terms = fused_.problem.terms;
    return fusion::multiplies(terms) && std::ranges::any_of(terms, [&](const Term& term) {
             return itemsize(part_dtype(term.dtype)) > itemsize(members_[0]->dtype);
           });
  }

  int fail(Failure failure) {
    if (!failure_) failure_ = failure;
    return -1;
  }

  /// The term for a node's elements at the positions of `view`.
  int term_for(Node& node, const View& view, Stage stage) {
    if (node.kind == Node::Kind::constant) {
      ++size_.scalars;
      fused_.constants.push_back(&node);
      return fused_.problem.add({.kind = Term::Kind::scalar, .dtype = node.dtype, .stage = stage}, node.value);
    }
    if (const auto member = std::ranges::find(fused_.members, &node, &Fused::Member::node);
        member != fused_.members.end()) {
      // Another thread computes any other element of it, so only the element in hand can be used. A row's results are
      // in the hand of each of its elements.
      const Stage own = fused_.problem.terms[member->term].stage;
      const bool is_in_hand =
          view.offset == 0 && view.strides == member->strides && (own == stage || own == Stage::result);
      return is_in_hand ? member->term : fail(Obstacle{});
    }
    const auto known = std::ranges::find_if(known_, [&](const Known& other) {
      return other.node == &node && other.stage == stage && other.offset == view.offset &&
             other.strides == view.strides;
    });
    if (known != known_.end()) return known->term;
    const bool is_input = node.kind == Node::Kind::stored || is_boundary_[node.number];
    const int term = is_input ? load(node, view, stage) : compute(node, view, stage);
    known_.push_back({&node, stage, view.offset, view.strides, term});
    return term;
  }

  /// Looks through a view of `owner`'s.
  std::optional<View> through(const View& outer, const View& inner, Node& owner) {
    auto seen = layout::compose(outer, inner);
    if (auto* view = std::get_if<View>(&seen)) return borders_.tidied(std::move(*view), outer);
    const auto* split = std::get_if<layout::Split>(&seen);
    fail(split != nullptr && split->axis < rank() ? Failure(*split) : Obstacle{&owner});
    return std::nullopt;
  }

  fusion::Port port_to(Node& node, const View& view, fusion::Offsets offsets = {}) {
    const auto buffer = static_cast<int>(std::ranges::find(fused_.inputs, &node) - fused_.inputs.begin());
    if (buffer == length(fused_.inputs)) fused_.inputs.push_back(&node);
    ++size_.ports;
    return {buffer, view.offset, view.strides, offsets};
  }

  int load(Node& node, const View& view, Stage stage) {
    return add_following_borders({.kind = Term::Kind::load, .dtype = node.dtype, .stage = stage}, port_to(node, view),
                                 node);
  }

  int add_following_borders(const Term& term, fusion::Port port, const Node& node) {
    const int id = borders_.add(term, std::move(port), node.size);
    if (const int count = fused_.problem.terms[id].arity(); count > 0) size_.scalars += count + 1;
    return id;
  }

  struct Part {
    int term;
    /// The border that tells whether the part has an element, or -1 if it has all that are wanted.
    int border = -1;
  };

  /// An operand of a shift or a join, where `index` says which elements along its axis are wanted.
  Part part_at(Node& node, const Ref& part, const View& view, const View& index, Stage stage) {
    const int axis = node.laying.axis;
    const Shape shape = node.shape();
    const int64_t extent = part.view.shape[axis];
    View others{shape, part.view.strides, part.view.offset};
    int64_t stride = std::exchange(others.strides[axis], 0);
    std::optional<View> seen = through(view, part.node->kind == Node::Kind::constant ? View{} : others, node);
    if (!seen) return {-1};
    if (node.kind == Node::Kind::shift && extent == 1) return {term_for(*part.node, *seen, stage)};
    // A roll keeps its border whatever its shift, so that all shifts share a kernel.
    const bool is_roll = node.kind == Node::Kind::shift && extent == shape[axis];
    if (!is_roll && first_position(index) >= 0 && index.last_position() < extent)
      return {term_for(*part.node, borders_.moved(std::move(*seen), index, stride), stage)};

    if (!borders_.fits_a_port(index)) return {fail(Obstacle{&node})};
    const int terms_before = length(fused_.problem.terms);
    const int added = borders_.axis_for(index, extent, shape[axis], node.laying.border, stage);
    if (length(fused_.problem.terms) > terms_before) size_.scalars += rank() + 2 + fused_.problem.terms.back().arity();
    // A part of one element is safe to read anywhere. Only in long runs does it pay not to.
    constexpr int64_t long_run = 16;
    if (extent == 1) stride = layout::row_major_strides(shape)[axis] >= long_run ? 1 : 0;
    const View inside = borders_.moved(std::move(*seen), borders_.along(added), stride);
    if (!borders_.fits_a_port(inside)) return {fail(Obstacle{&node})};
    return {term_for(*part.node, inside, stage), borders_.term_of(added)};
  }

  int lay(Node& node, const View& view, Stage stage) {
    View along_axis{node.shape(), Strides(node.operands[0].view.rank(), 0), -node.laying.start};
    along_axis.strides[node.laying.axis] = 1;
    std::optional<View> index = through(view, along_axis, node);
    if (!index) return -1;
    if (node.kind == Node::Kind::shift) return part_at(node, node.operands[0], view, *index, stage).term;

    std::vector<std::pair<const Ref*, View>> wanted;
    for (const Ref& part : node.operands) {
      const int64_t extent = part.view.shape[node.laying.axis];
      if (index->last_position() >= 0 && first_position(*index) < extent) wanted.emplace_back(&part, *index);
      index->offset -= extent;
    }
    // One part is what remains when no other is chosen. A constant then needs no border, on either side.
    const auto is_constant = [](const auto& each) { return each.first->node->kind == Node::Kind::constant; };
    const auto found = std::ranges::find_if(wanted, is_constant);
    const auto& [last, last_index] = found != wanted.end() ? *found : wanted.back();
    int term =
        found != wanted.end() ? term_for(*last->node, view, stage) : part_at(node, *last, view, last_index, stage).term;
    for (const auto& [part, own_index] : wanted) {
      if (failure_) return -1;
      if (part == last || (found != wanted.end() && part->node == last->node)) continue;
      const auto [chosen, choice] = part_at(node, *part, view, own_index, stage);
      static const math::ElementwiseOp& where = math::find_op("where");
      term = fused_.problem.add({Term::Kind::apply, node.dtype, stage, -1, {choice, chosen, term}, &where});
      size_.cost += where.cost_in(node.dtype);
    }
    return term;
  }

  /// A shift or a join that is too much for a kernel gives up its operands one by one.
  int lay_within_limits(Node& node, const View& view, Stage stage) {
    // Each takes several times the stack that an elementwise op does.
    constexpr int most_nested = 12;
    if (nested_ == most_nested) return fail(Obstacle{&node});
    const Size before = size_;
    ++nested_;
    const int term = lay(node, view, stage);
    --nested_;
    if (failure_) return -1;
    const auto inlined = std::ranges::find_if(
        node.operands, [&](const Ref& part) { return part.node->is_op() && !is_boundary_[part.node->number]; });
    if ((size_ - before).load(rank(), 1) <= 1) return term;
    if (inlined != node.operands.end()) return fail(Obstacle{inlined->node.get()});
    return is_boundary_[node.number] ? term : fail(Obstacle{&node});
  }

  static Term::Kind term_kind(const Node& op) {
    switch (op.kind) {
      case Node::Kind::gather: return Term::Kind::gather;
      case Node::Kind::reduce: return Term::Kind::reduce;
      case Node::Kind::scan: return Term::Kind::scan;
      default: return Term::Kind::apply;
    }
  }

  int multiply(Node& node) {
    Term term{.kind = Term::Kind::matmul,
              .dtype = node.dtype,
              .stage = Stage::result,
              .reduction = node.reduction,
              .order = node.extent.order};
    for (const int i : {0, 1}) {
      const std::optional<View> seen = through(elements_, node.operands[i].view, node);
      if (!seen) return -1;
      term.operands[i] = load(*node.operands[i].node, *seen, Stage::element);
    }
    fused_.problem.longest_chain = node.extent.longest_chain;
    fused_.problem.windows = node.windows;
    if (node.windows != nullptr) {
      constexpr int arguments_for_an_axis = 12;
      size_.scalars += arguments_for_an_axis * length(node.windows->axes);
      fused_.problem.ports[0].offsets.furthest = node.windows->furthest();
    }
    return fused_.problem.add(term);
  }

  int compute(Node& node, const View& view, Stage stage) {
    require_stack(least_stack_bytes / 4);
    if (node.kind == Node::Kind::matmul) return multiply(node);
    if (node.kind == Node::Kind::constant) return term_for(node, view, stage);
    if (node.kind == Node::Kind::position) {
      ++size_.ports;
      return add_following_borders({.kind = Term::Kind::position, .dtype = node.dtype, .stage = stage},
                                   {-1, view.offset, view.strides}, node);
    }
    if (node.lays()) return lay_within_limits(node, view, stage);
    return compute_from_operands(node, view, stage);
  }

  int compute_from_operands(Node& node, const View& view, Stage stage) {
    const bool reduces = node.combines();
    const bool gathers = node.kind == Node::Kind::gather;
    if (gathers && node.operands[1].node->kind == Node::Kind::constant)
      return term_for(*node.operands[1].node, view, stage);
    // Outside an open border its indices would be anything.
    if (gathers && view.rank() > rank()) return fail(Obstacle{&node});
    Term term{.kind = term_kind(node), .dtype = node.dtype, .stage = stage, .op = node.op, .reduction = node.reduction};
    const Size before = size_;
    std::pair<double, Node*> heaviest{-1, nullptr};
    std::optional<fusion::Port> source;
    for (int i = 0; i < length(node.operands); ++i) {
      Node& operand = *node.operands[i].node;
      // A constant is the same through any view.
      const std::optional<View> seen = through(
          reduces ? elements_ : view, operand.kind == Node::Kind::constant ? View{} : node.operands[i].view, node);
      if (!seen) return -1;
      if (gathers && i == 1) {
        // Any of its elements may be wanted, so an earlier kernel must have stored them all.
        if (std::ranges::count(members_, &operand) > 0) return fail(Obstacle{});
        source = port_to(operand, *seen, node.offsets);
        break;
      }

      const Size so_far = size_;
      term.operands[i] = term_for(operand, *seen, reduces ? Stage::element : stage);
      if (failure_) return -1;
      const double weight = (size_ - so_far).load(rank(), 0);
      if (operand.is_op() && !is_boundary_[operand.number] && weight > heaviest.first) heaviest = {weight, &operand};
    }
    size_.cost += term.cost();
    // Where a row is cut, each field takes a buffer of partials.
    if (reduces) size_.ports += term.arity();
    if (heaviest.second != nullptr && (size_ - before).load(rank(), 1) > 1) return fail(Obstacle{heaviest.second});
    return source ? fused_.problem.add(term, *source) : fused_.problem.add(term);
  }

  std::span<Node* const> members_;
  const SmallVector<bool>& is_boundary_;
  const IndexSpace& space_;
  View elements_;
  Fused fused_;
  BorderAxes borders_;
  std::vector<Known> known_;
  Size size_;
  /// How many shifts and joins are being inlined, one inside another.
  int nested_ = 0;
  std::optional<Failure> failure_;
};

const Node* find_scan(std::span<Node* const> members) {
  const auto found = std::ranges::find(members, Node::Kind::scan, &Node::kind);
  return found != members.end() ? *found : nullptr;
}

/// The space of the reductions among the members, if they agree; otherwise that of the first member. A scan shares its
/// kernel with elementwise ops alone, and a matmul with those that follow it.
std::optional<IndexSpace> common_space(std::span<Node* const> members) {
  std::optional<IndexSpace> space;
  int fields = 0;
  for (const Node* node : members) {
    if (!node->combines()) continue;
    if (node != members[0] && (node->kind == Node::Kind::matmul || members[0]->kind == Node::Kind::matmul))
      return std::nullopt;
    fields += length(node->operands);
    if (fields > most_fields || (space && (*space != IndexSpace::of(*node) || find_scan(members) != nullptr)))
      return std::nullopt;
    space = IndexSpace::of(*node);
  }
  return space ? space : IndexSpace::of(*members[0]);
}

}  // namespace

std::variant<Fused, Obstacle> inline_members(std::span<Node* const> members, const SmallVector<bool>& is_boundary) {
  std::optional<IndexSpace> space = common_space(members);
  if (!space) return Obstacle{};
  // An axis that a reshape has joined is split again where an operand does not walk it as one.
  for (;;) {
    Inliner inliner(members, is_boundary, *space);
    const std::optional<Inliner::Failure> failure = inliner.run();
    if (!failure) return inliner.finish();
    if (const auto* obstacle = std::get_if<Obstacle>(&*failure)) return *obstacle;
    // More axes would make smaller matrices.
    if (members[0]->kind == Node::Kind::matmul) return Obstacle{};
    const auto split = std::get<layout::Split>(*failure);
    if (const Node* scan = find_scan(members); scan != nullptr && space->is_reduced[split.axis]) {
      // A scan walks one axis.
      const auto inlined = std::ranges::find_if(
          scan->operands, [&](const Ref& field) { return field.node->is_op() && !is_boundary[field.node->number]; });
      return Obstacle{inlined != scan->operands.end() ? inlined->node.get() : nullptr};
    }
    space->split(split);
  }
}

}  // namespace isobit::graph
