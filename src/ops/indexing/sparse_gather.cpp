#include "ops/indexing/sparse_gather.h"

#include <utility>
#include <variant>
#include <vector>

#include "base/threads.h"
#include "isobit/manipulation.h"

namespace isobit::ops {
namespace {

using graph::Node;
using graph::Ref;
using layout::View;

/// How to get some of the elements of a view: from memory, or by an op on those of other views.
struct Recipe {
  Ref whole;
  /// It is null if the elements come from `whole`.
  const math::ElementwiseOp* op = nullptr;
  std::vector<Recipe> operands{};
  /// It needs no gather.
  bool is_same_along_axis = false;
  /// What has yet to be stored for the gathers to read it.
  int64_t stored_bytes = 0;
  /// It uses a pending value of each row, as softmax does, so it cannot be stored by the kernel that makes the rows.
  bool waits_for_rows = false;
};

/// Finds the recipe that stores the least. The caller holds the device's lock.
class RecipeFinder {
 public:
  RecipeFinder(int axis, int64_t taken) : axis_(axis), taken_(taken) {}

  Recipe find(const Ref& x) {
    const Node& node = *x.node;
    if (node.kind == Node::Kind::constant || x.view.strides[axis_] == 0)
      return {.whole = x, .is_same_along_axis = true, .waits_for_rows = node.is_op()};
    if (node.kind == Node::Kind::stored || node.kind == Node::Kind::result) return {x};
    Recipe stored{.whole = x, .stored_bytes = node.bytes()};
    if (!can_look_into(node)) return stored;

    Recipe computed{x, node.op};
    for (const Ref& operand : node.operands) {
      auto seen = layout::compose(x.view, operand.view);
      auto* view = std::get_if<View>(&seen);
      if (view == nullptr) return stored;
      const Recipe& below = computed.operands.emplace_back(find({operand.node, std::move(*view)}));
      computed.stored_bytes += below.stored_bytes;
      computed.waits_for_rows = computed.waits_for_rows || below.waits_for_rows;
    }
    // On a tie, what follows a matmul is stored in place of the matmul's own result.
    const bool saves = computed.waits_for_rows ? computed.stored_bytes <= stored.stored_bytes
                                               : computed.stored_bytes < stored.stored_bytes;
    return saves ? std::move(computed) : std::move(stored);
  }

 private:
  bool can_look_into(const Node& node) {
    // A lone load fetches far more than its element.
    constexpr int64_t largest_share = 64;
    // What was pending before a trace is a constant of that trace, whatever it was made from.
    return node.kind == Node::Kind::apply && taken_ <= node.size / largest_share &&
           node.tape == runtime::Tape::current_serial() && ops_left_-- > 0;
  }

  int axis_;
  int64_t taken_;
  int ops_left_ = 16;
};

Ref take_by(const Recipe& recipe, int axis, const Shape& shape, const IndexArrays& arrays) {
  const Ref& whole = recipe.whole;
  if (recipe.op != nullptr) {
    std::vector<Ref> operands;
    operands.reserve(recipe.operands.size());
    for (const Recipe& operand : recipe.operands) operands.push_back(take_by(operand, axis, shape, arrays));
    return graph::apply(*recipe.op, std::move(operands), whole.node->dtype);
  }
  View first = whole.view;
  first.shape[axis] = 1;
  Ref source{whole.node, layout::broadcast(first, shape)};
  if (recipe.is_same_along_axis) return source;
  const IndexArrays own = arrays.with_stride(whole.view.strides[axis]);
  return graph::gather(broadcast_to(own.offsets(), shape).impl(), std::move(source), own.known_offsets(), {});
}

}  // namespace

std::optional<Array> gather_from_operands(const Array& x, int axis, const Shape& shape, const IndexArrays& arrays) {
  const int64_t taken = layout::element_count(shape);
  if (taken == 0 || x.size() == 0 || x.impl().node->pending_ops == 0) return std::nullopt;
  require_stack();
  runtime::Device& device = x.device().impl();
  const Recipe recipe = [&] {
    const auto held = device.lock();
    return RecipeFinder(axis, taken).find(x.impl());
  }();
  if (recipe.op == nullptr) return std::nullopt;

  // These are the checks of a plain gather, in its order.
  graph::Checks checks = arrays.inherited();
  checks.add(x.impl().node->checks);
  checks.add(arrays.check());
  Ref result = take_by(recipe, axis, shape, arrays);
  if (!graph::is_whole(result)) result = graph::row_major_copy(std::move(result));
  {
    const auto held = device.lock();
    result.node->checks = std::move(checks);
  }
  return Array(std::move(result));
}

}  // namespace isobit::ops
