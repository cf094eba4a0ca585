#include "isobit/array.h"

#include <utility>

#include "graph/evaluate.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/sharing.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"

namespace isobit {
namespace {

graph::Ref row_major(const graph::Ref& ref) { return ref.view.is_row_major() ? ref : graph::row_major_copy(ref); }

bool is_stored(graph::Node& node) {
  const auto held = node.device.lock();
  return node.kind == graph::Node::Kind::stored;
}

/// Makes an array of a new node that lies over the memory of `x`.
Array alias(const Array& x, graph::Ref ref) {
  ref.node->checks = x.impl().node->checks;
  return Array(std::move(ref));
}

/// Cuts the bytes of each last-axis run into elements of another size.
Array view_resized(const Array& x, DType dtype) {
  const int64_t size = itemsize(dtype);
  require(x.ndim() > 0, "view: an array with no axes cannot change from {} to {}; reshape it to (1,)", x.dtype(),
          dtype);
  const int64_t run_bytes = x.shape().back() * itemsize(x.dtype());
  require(run_bytes % size == 0, "view: the last axis of shape {} holds {} bytes of {}, which do not divide into {}",
          x.shape(), run_bytes, x.dtype(), dtype);
  Shape shape = x.shape();
  shape.back() = run_bytes / size;
  ops::check_shape("view", shape);
  if (x.size() == 0) return Array(graph::empty(shape, dtype, x.device().impl()));

  graph::Storage storage = graph::storage_of(row_major(x.impl()));
  // A copy of an array that is still held gets a fresh buffer, whose start suits any dtype.
  if (storage.offset % size != 0) storage = graph::storage_of(graph::row_major_copy(x.impl()));
  return alias(x, graph::stored(storage.buffer, storage.offset / size, layout::element_count(shape), dtype,
                                layout::View::row_major(shape), x.device().impl()));
}

Array reinterpreted(const Array& x, DType other) {
  ops::check_dtype("view", other, x.device().impl());
  if (other == bool_) return astype(x.view(uint8), bool_);
  if (itemsize(other) != itemsize(x.dtype())) return view_resized(x, other);
  graph::Node& node = *x.impl().node;
  // A kernel holds a complex number as two values, which only memory joins.
  if (is_complex(x.dtype()) || is_complex(other)) graph::evaluate(x.impl());
  if (is_stored(node))
    return alias(x, graph::stored(node.buffer, node.offset, node.size, other, x.impl().view, node.device));
  if (x.dtype() == bool_) return astype(x, other);
  return Array(graph::apply(math::view_op, {x.impl()}, other));
}

}  // namespace

Array::Array() : Array(graph::empty({0}, default_dtype(), Device("cpu").impl())) {}

Array::Array(graph::Ref ref) : impl_(std::make_shared<const graph::Ref>(std::move(ref))) {
  if (impl_->node->needs_shared) ops::launch_if_shared(*this);
}

const Shape& Array::shape() const { return use()->view.shape; }
const Strides& Array::strides() const { return use()->view.strides; }
int64_t Array::dim(int64_t axis) const { return shape()[ops::checked_axis("dim", axis, ndim())]; }
int64_t Array::size() const { return use()->view.size(); }
DType Array::dtype() const { return use()->node->dtype; }
Device Array::device() const { return Device(use()->node->device); }

Array Array::view(DType other) const {
  return (other == dtype() ? *this : reinterpreted(*this, other)).with_origin(Origin::reinterpreted);
}

Array Array::to_device(Device other) const {
  if (other == device()) return *this;
  ops::check_dtype("to_device", dtype(), other.impl());
  const HostView elements = to_host(Order::row_major);
  const auto* bytes = static_cast<const std::byte*>(elements.data.get());
  return from_bytes({bytes, static_cast<std::size_t>(size() * itemsize(dtype()))}, shape(), dtype(), other);
}

HostView Array::to_host(Order order) const {
  runtime::Device& owner = use()->node->device;
  owner.raise_deferred_errors(impl_->node->checks.storers());
  if (size() == 0) return {runtime::allocate_host(0), strides()};
  const graph::Ref own = graph::unpicked(*impl_);
  // A glance at a large pending array computes only the part that is looked at.
  constexpr int glance_share = 16;
  const bool is_glance = size() < own.node->size / glance_share && !is_stored(*own.node);
  // A GPU reads memory that other libraries share on the current stream, since their writes are ordered with that.
  const bool needs_copy = is_glance || (!owner.is_host() && is_shared(*this)) ||
                          (!own.view.is_row_major() && (order == Order::row_major || !owner.is_host()));
  const graph::Ref source = needs_copy ? graph::row_major_copy(own) : own;
  const graph::Storage storage = graph::storage_of(source);
  impl_->node->checks.require_passed();
  if (owner.is_host()) {
    runtime::require_readable(*storage.buffer);
    // Holding the buffer also keeps it from being donated.
    return {{storage.buffer, static_cast<const std::byte*>(storage.buffer->memory()) + storage.offset},
            source.view.strides};
  }
  const std::size_t bytes = size() * itemsize(dtype());
  const std::shared_ptr<std::byte> copy = runtime::allocate_host(bytes);
  owner.download({copy.get(), bytes}, *storage.buffer, storage.offset);
  return {copy, source.view.strides};
}

Scalar Array::item() const {
  require(size() == 1, "item: an array of shape {} is not a single value; reduce or index it first", shape());
  return read_element(static_cast<const std::byte*>(to_host().data.get()), dtype());
}

void Array::write_item(DType as, std::byte* to) const { write_element("item", item(), as, to); }

void Array::require_dtype(DType expected) const {
  require<TypeError>(dtype() == expected, "to_vector: the array is {}, not {}; cast it with astype", dtype(), expected);
}

}  // namespace isobit
