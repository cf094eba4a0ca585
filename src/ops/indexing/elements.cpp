#include "bridge/elements.h"

#include <algorithm>
#include <bit>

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

std::optional<int64_t> position_of(const layout::View& view, std::span<const int64_t> at) {
  if (length(at) != view.rank()) return std::nullopt;
  int64_t position = view.offset;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t index = at[axis] < 0 ? at[axis] + view.shape[axis] : at[axis];
    if (index < 0 || index >= view.shape[axis]) return std::nullopt;
    position += index * view.strides[axis];
  }
  return position;
}

/// The result of a store is row-major, so `x` must be that already.
bool may_store_at_once(const Array& x) {
  const graph::Ref& whole = x.impl();
  return x.copies() == 1 && whole.node->pending_ops == 0 && graph::computes_directly(whole.node->device) &&
         graph::is_whole(whole);
}

/// It keeps its node.
void renew_version(Array& x) { x = Array(x.impl()); }

}  // namespace

std::optional<Array> read_element(const Array& x, std::span<const int64_t> at) {
  const auto& [node, view] = x.impl();
  const std::optional<int64_t> position = position_of(view, at);
  std::shared_ptr<graph::Node> element = position ? graph::known_element(*node, *position) : nullptr;
  if (element == nullptr) return std::nullopt;
  return Array(graph::Ref{std::move(element), {}});
}

bool is_read_element(const Array& x) {
  const auto& [node, view] = x.impl();
  return view.rank() == 0 && node->is_picked && node->size == 1 && node->pending_ops == 0;
}

std::optional<Scalar> item_at_once(const Array& x) {
  const auto& [node, view] = x.impl();
  const std::optional<uint64_t> word = view.rank() == 0 ? graph::readable_element(*node, view.offset) : std::nullopt;
  if (!word) return std::nullopt;
  static_assert(std::endian::native == std::endian::little);
  return isobit::read_element(std::as_bytes(std::span(&*word, 1)).data(), node->dtype);
}

bool store_element(Array& x, std::span<const int64_t> at, const Operand& value) {
  const auto& [node, view] = x.impl();
  const std::optional<int64_t> position = position_of(view, at);
  if (!position || is_complex(node->dtype) || !may_store_at_once(x)) return false;
  if (const auto* array = std::get_if<Array>(&value)) {
    const graph::Ref& given = array->impl();
    if (given.view.rank() > 0 || given.node->dtype != node->dtype || &given.node->device != &node->device ||
        !graph::store_element(node, *position, given.node.get())) {
      return false;
    }
  } else if (!graph::store_element(node, *position, encode_parts("store", std::get<Scalar>(value), node->dtype)[0])) {
    return false;
  }
  renew_version(x);
  return true;
}

bool store_at_once(Array& x, const std::vector<Index>& indices, const Operand& values) {
  const auto is_array = [](const Index& index) {
    return std::holds_alternative<Array>(index) || std::holds_alternative<HostIndices>(index);
  };
  const graph::Ref& whole = x.impl();
  const auto* array = std::get_if<Array>(&values);
  if (!may_store_at_once(x) || std::ranges::any_of(indices, is_array) ||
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
  renew_version(x);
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
