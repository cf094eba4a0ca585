#include "bridge/small_stores.h"

#include <algorithm>

#include "graph/direct/direct.h"
#include "graph/op.h"
#include "ops/indexing/selection.h"

namespace isobit::bridge {
namespace {

bool is_small_store(const graph::Node& node) {
  if (node.call == nullptr) return false;
  const graph::Op& op = node.call->op;
  return op.results[0].updates == 0 && op.places.size() == 1 && op.places[0].size() <= graph::most_tiny_elements;
}

/// Gives nothing where a store would move the values, or refuse them.
std::optional<graph::Ref> values_for(const graph::Node& target, const Operand& values) {
  const auto* array = std::get_if<Array>(&values);
  if (array == nullptr) return graph::constant("store", {}, target.dtype, std::get<Scalar>(values), target.device);
  const graph::Ref& given = array->impl();
  if (&given.node->device != &target.device || (is_complex(given.node->dtype) && !is_complex(target.dtype)))
    return std::nullopt;
  return graph::cast(given, target.dtype);
}

}  // namespace

bool store_at_once(Array& x, const std::vector<Index>& indices, const Operand& values) {
  const auto is_array = [](const Index& index) {
    return std::holds_alternative<Array>(index) || std::holds_alternative<HostIndices>(index);
  };
  const graph::Ref& whole = x.impl();
  const auto* array = std::get_if<Array>(&values);
  if (!graph::computes_directly(whole.node->device) || x.copies() > 1 || whole.node->pending_ops > 0 ||
      !graph::is_whole(whole) || std::ranges::any_of(indices, is_array) ||
      (array != nullptr && array->size() > graph::most_tiny_elements)) {
    return false;
  }
  std::optional<graph::Ref> ready = values_for(*whole.node, values);
  if (!ready) return false;
  const ops::Selection picked("store", whole.view, x.device(), indices);
  const layout::View& place = picked.view;
  if (place.size() == 0 || place.size() > graph::most_tiny_elements) return false;
  if (ready->view.shape != place.shape) {
    if (layout::broadcast_shapes(ready->view.shape, place.shape) != place.shape) return false;
    ready->view = layout::broadcast(ready->view, place.shape);
  }
  if (!graph::store_directly(whole, place, *ready)) return false;
  // It has the same node, but is a new version.
  x = Array(graph::Ref{whole.node, layout::View::row_major(whole.view.shape)});
  return true;
}

bool awaits_small_stores(const Array& x) {
  // The corners or the sides of a grid are no loop.
  constexpr int most_stores = 8;
  const graph::Node* node = x.impl().node.get();
  if (node->pending_ops < most_stores || !graph::computes_directly(node->device)) return false;
  const auto held = node->device.try_lock();
  for (int stores = 0; stores < most_stores; ++stores) {
    if (!held || !is_small_store(*node)) return false;
    node = node->operands[0].node.get();
  }
  return true;
}

}  // namespace isobit::bridge
