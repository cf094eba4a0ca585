#include "isobit/sharing.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "bridge/arrays.h"
#include "bridge/runtime.h"
#include "graph/evaluate.h"
#include "graph/op.h"
#include "isobit/elementwise.h"
#include "ops/array/traced_copies.h"
#include "ops/indexing/selection.h"

namespace isobit {
namespace {

using graph::Ref;
using layout::View;

/// Kernels take every buffer to start at a multiple of this.
constexpr int64_t buffer_alignment = 64;

thread_local int open_calls = 0;
thread_local ops::TracedCopies* running_copies = nullptr;

bool must_launch_now(const Ref& result) { return result.node->needs_shared && !runtime::is_tracing(); }

/// How far the elements lie before and after the one whose indices are all 0.
struct MemorySpan {
  int64_t before = 0;
  int64_t after = 0;

  int64_t size() const { return before + after + 1; }
};

MemorySpan span_of(std::string_view op, const Shape& shape, const Strides& strides) {
  ops::check_shape(op, shape);
  require(strides.size() == shape.size(), "{}: the strides {} do not fit the shape {}; give one for each axis", op,
          strides, shape);
  MemorySpan span;
  for (int axis = 0; axis < length(shape); ++axis) {
    if (shape[axis] <= 1) continue;
    const int64_t longest = (max_elements - span.size()) / (shape[axis] - 1);
    require(strides[axis] >= -longest && strides[axis] <= longest,
            "{}: the shape {} with the strides {} spans more than the limit of 2^56 elements", op, shape, strides);
    (strides[axis] < 0 ? span.before : span.after) += std::abs(strides[axis]) * (shape[axis] - 1);
  }
  return span;
}

/// Other libraries put any number for the stride of an axis of size 1.
View tidy_view(const Shape& shape, Strides strides, int64_t offset) {
  const Strides usual = layout::row_major_strides(shape);
  for (int axis = 0; axis < length(shape); ++axis) {
    if (shape[axis] == 1) strides[axis] = usual[axis];
  }
  return {shape, std::move(strides), offset};
}

/// Returns false only if no two indices can reach one element.
bool may_repeat_elements(const View& view) {
  std::vector<std::pair<int64_t, int64_t>> steps;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1) steps.emplace_back(std::abs(view.strides[axis]), view.shape[axis]);
  }
  std::ranges::sort(steps);
  int64_t span = 1;
  for (const auto& [stride, size] : steps) {
    if (stride < span) return true;
    span += stride * (size - 1);
  }
  return false;
}

bool is_reversed(const Array& x) {
  return std::ranges::any_of(x.strides(), [](int64_t stride) { return stride < 0; });
}

void require_sharing(std::string_view op, const runtime::Device& device) {
  device.require_usable();
  require<DeviceError>(device.can_share(), "{}: {} shares no memory with other libraries; copy through the CPU", op,
                       device.name());
}

/// Whether `x` alone sees its elements. If so, it is stored.
bool has_own_buffer(const Array& x) {
  const Ref& ref = x.impl();
  if (x.copies() > 1 || is_reversed(x) || may_repeat_elements(ref.view)) return false;
  const auto held = ref.node->device.lock();
  if (ref.node->kind != graph::Node::Kind::stored && ref.node.use_count() > 1) return false;
  graph::evaluate(ref);
  graph::run_readers_before_update(ref.node, *ref.node);
  return ref.node.use_count() == 1 && ref.node->buffer.use_count() == 1;
}

graph::Write checked_write(const Array& destination, const Operand& values) {
  require(destination.size() == 0 || is_shared(destination),
          "copy_to: the destination is not shared memory, and other arrays never change; assign to it instead");
  const Ref& place = destination.impl();
  require(destination.size() == 0 || !place.node->buffer->is_read_only(),
          "copy_to: the destination is read-only memory; pass a writable one");
  require(destination.size() == 0 || !may_repeat_elements(place.view),
          "copy_to: the destination's strides {} put several elements in one place; pass one that is not broadcast",
          destination.strides());
  const DType dtype = destination.dtype();
  if (const auto* scalar = std::get_if<Scalar>(&values))
    return {place, graph::constant("copy_to", place.view.shape, dtype, *scalar, place.node->device)};
  const auto& array = std::get<Array>(values);
  ops::check_cast("copy_to", array.dtype(), dtype);
  require(layout::broadcast_shapes(array.shape(), place.view.shape) == place.view.shape,
          "copy_to: values of shape {} do not broadcast to {}; only sizes of 1 can grow", array.shape(),
          place.view.shape);
  Ref cast = graph::cast(ops::brought_to("copy_to", array, destination.device()).impl(), dtype);
  cast.view = layout::broadcast(cast.view, place.view.shape);
  return {place, std::move(cast)};
}

bool reads_a_place(const Ref& values, std::span<const graph::Write> writes) {
  const graph::Subgraph needed(std::array{values.node.get()});
  return std::ranges::any_of(needed.nodes(), [&](const graph::Node* node) {
    return node->buffer != nullptr && std::ranges::any_of(writes, [&](const graph::Write& write) {
             return write.place.node->buffer != nullptr && write.place.node->buffer->overlaps(*node->buffer);
           });
  });
}

}  // namespace

Array wrap(void* data, const Shape& shape, DType dtype, Device device, WrapOptions options) {
  // Until a buffer takes the deleter over, any return or exception calls it.
  const std::unique_ptr<WrapOptions, void (*)(WrapOptions*)> unless_taken(&options, [](WrapOptions* left) {
    if (left->deleter) left->deleter();
  });
  runtime::Device& owner = device.impl();
  require_sharing("wrap", owner);
  ops::check_shape("wrap", shape);
  ops::check_dtype("wrap", dtype, owner);
  if (layout::element_count(shape) == 0) return Array(graph::empty(shape, dtype, owner));
  const Strides strides = options.strides.value_or(layout::row_major_strides(shape));
  const MemorySpan span = span_of("wrap", shape, strides);
  const int64_t item = itemsize(dtype);
  require(data != nullptr && std::bit_cast<int64_t>(data) % item == 0,
          "wrap: {} needs an address that is a multiple of {}, and not {}; copy the elements", dtype, item,
          fmt::ptr(data));

  std::byte* const first = static_cast<std::byte*>(data) - span.before * item;
  const auto skipped = static_cast<int64_t>(std::bit_cast<uint64_t>(first) % buffer_alignment);
  auto buffer = owner.borrow(
      {first - skipped, skipped + span.size() * item, options.is_read_only, std::exchange(options.deleter, nullptr)},
      *runtime::current_stream(owner));
  return Array(graph::stored(std::move(buffer), skipped / item, span.size(), dtype,
                             tidy_view(shape, strides, span.before), owner));
}

void detail::require_wrapped_size(const Shape& shape, int64_t count) {
  ops::check_shape("wrap", shape);
  require(layout::element_count(shape) == count, "wrap: the shape {} has {} elements, but {} were given", shape,
          layout::element_count(shape), count);
}

SharedMemory share(Array& x, bool may_copy) {
  return bridge::share_with(bridge::current_stream(x.device()), x, may_copy);
}

SharedMemory bridge::share_with(const std::optional<Stream>& reader, Array& x, bool may_copy) {
  runtime::Device& device = x.device().impl();
  require_sharing("share", device);
  require<TypeError>(!runtime::is_tracing(),
                     "share: a replay could not repeat it; call it outside the compiled function");
  device.raise_deferred_errors(x.impl().node->checks.storers());
  if (x.size() == 0) return {nullptr, layout::row_major_strides(x.shape())};
  const bool was_shared = is_shared(x);
  const bool stays = was_shared ? !is_reversed(x) : has_own_buffer(x);
  require(stays || may_copy,
          "share: the array is broadcast or reversed, or another one has the same memory, so it must be copied; allow "
          "that");
  const Ref ref = stays ? x.impl() : graph::row_major_copy(x.impl());
  const graph::Storage storage = graph::storage_of(ref);
  ref.node->checks.require_passed();

  const auto held = device.lock();
  storage.buffer->become_shared();
  ref.node->needs_shared = true;
  if (reader) storage.buffer->before_access(*reader->impl(), true);
  // A view of shared memory must go on following it.
  if (!was_shared) x = Array(ref);
  return {{storage.buffer, static_cast<std::byte*>(storage.buffer->memory()) + storage.offset},
          tidy_view(ref.view.shape, ref.view.strides, 0).strides,
          storage.buffer->is_read_only()};
}

bool is_shared(const Array& x) {
  const graph::Node& node = *x.impl().node;
  if (!node.needs_shared) return false;
  const auto held = node.device.lock();
  return node.buffer != nullptr && node.buffer->is_shared();
}

Array snapshot(const Array& x) {
  return is_shared(x) ? Array(graph::row_major_copy(x.impl())) : x.with_origin(Array::Origin::snapshot);
}

void copy_to(const Array& destination, const Operand& values) { bridge::copy_each({{destination, values}}); }

void bridge::copy_each(const std::vector<std::pair<Array, Operand>>& copies) {
  if (copies.empty()) return;
  const ops::OneCall call;
  runtime::Device& device = copies[0].first.device().impl();
  std::vector<graph::Write> writes;
  for (const auto& [destination, values] : copies) {
    require<DeviceError>(&destination.device().impl() == &device, "copy_to: the destinations are on {} and {}",
                         device.name(), destination.device().name());
    writes.push_back(checked_write(destination, values));
  }
  if (ops::TracedCopies* traced = ops::TracedCopies::running()) return traced->add(writes);
  // A failed check writes nothing.
  uint64_t storers = 0;
  for (const graph::Write& write : writes) storers |= write.values.node->checks.storers();
  device.raise_deferred_errors(storers);
  for (const graph::Write& write : writes) write.values.node->checks.require_passed();

  const auto held = device.lock();
  SmallVector<graph::Node*> first;
  for (graph::Write& write : writes) {
    if (!reads_a_place(write.values, writes)) continue;
    write.values = graph::row_major_copy(write.values);
    first.push_back(write.values.node.get());
  }
  graph::evaluate(first);
  const auto whole = interrupts::hold_off();
  graph::write(writes);
  device.submit();
}

Array bridge::strided(const Array& flat, const Shape& shape, const Strides& strides, int64_t offset) {
  const MemorySpan span = span_of("strided", shape, strides);
  if (layout::element_count(shape) == 0) return Array(graph::empty(shape, flat.dtype(), flat.device().impl()));
  require<IndexError>(flat.ndim() == 1 && offset >= span.before && offset < flat.size() - span.after,
                      "strided: the shape {} with the strides {}, from {}, reaches outside an array of shape {}", shape,
                      strides, offset, flat.shape());
  const View& base = flat.impl().view;
  View view = tidy_view(shape, strides, base.offset + offset * base.strides[0]);
  for (int64_t& stride : view.strides) stride *= base.strides[0];
  return ops::with_view(flat, std::move(view));
}

ops::OneCall::OneCall() : is_outermost_(open_calls++ == 0) {}

ops::OneCall::~OneCall() { --open_calls; }

bool ops::OneCall::must_launch(const Array& result) const { return is_outermost_ && must_launch_now(result.impl()); }

Array ops::OneCall::finish(Array result) const {
  if (must_launch(result)) graph::evaluate(result.impl());
  return result;
}

void ops::launch_if_shared(const Array& result) {
  if (ops::TracedCopies* traced = ops::TracedCopies::running()) return traced->note_reader(result);
  if (must_launch_now(result.impl()) && open_calls == 0) graph::evaluate(result.impl());
}

ops::TracedCopies::TracedCopies(const runtime::Tape& tape) : tape_(tape) { running_copies = this; }

ops::TracedCopies::~TracedCopies() { running_copies = nullptr; }

ops::TracedCopies* ops::TracedCopies::running() {
  return runtime::Tape::current_serial() != 0 ? running_copies : nullptr;
}

void ops::TracedCopies::require_own_device(const graph::Node& node) const {
  require<TypeError>(&node.device == &tape_.device,
                     "compile: the function runs on {}, and uses shared memory on {}, which a replay would not; do "
                     "that outside it",
                     tape_.device.name(), node.device.name());
}

void ops::TracedCopies::note_reader(const Array& x) {
  require_own_device(*x.impl().node);
  readers_.push_back(x.version());
}

void ops::TracedCopies::add(std::span<const graph::Write> writes) {
  // What the function has read so far is launched now, so that any later launch on shared memory is a later read.
  std::vector<graph::Ref> due;
  for (const Array::Version& reader : std::exchange(readers_, {})) {
    if (const auto ref = std::static_pointer_cast<const graph::Ref>(reader.lock())) due.push_back(*ref);
  }
  const int first = length(copies);
  for (const auto& [place, values] : writes) {
    if (place.view.size() == 0) continue;
    require_own_device(*place.node);
    due.push_back(values.node->needs_shared ? graph::row_major_copy(values) : values);
    copies.push_back({{place, due.back()}, 0});
  }
  SmallVector<graph::Node*> nodes;
  for (const graph::Ref& ref : due) nodes.push_back(ref.node.get());
  graph::evaluate(nodes);
  for (Copy& copy : std::span(copies).subspan(first)) copy.launches = length(tape_.entries);
}

}  // namespace isobit
