#include "graph/record.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "graph/direct/direct.h"
#include "graph/evaluate.h"
#include "graph/number_limits.h"
#include "graph/op.h"
#include "graph/pinning.h"

namespace isobit::graph {
namespace {

/// The pending ops of a node may not alone keep more than this fraction of the device's memory in use.
constexpr int hoarded_share = 32;

std::shared_ptr<Node> pending(Node::Kind kind, DType dtype, int64_t size, runtime::Device& device) {
  auto node = std::make_shared<Node>(kind, dtype, size, device);
  node->stream = runtime::current_stream(device);
  return node;
}

/// Whether pending ops are all that keeps a good part of the device's memory in use, as in `total += load(file)`.
bool hoards_memory(const Subgraph& graph, int64_t budget) {
  // A fused chain may have a few large inputs that nobody else holds, and still allocate only its output.
  constexpr int usual_inputs = 4;
  int inputs = 0;
  int64_t bytes = 0;
  for (const Node* node : graph.nodes()) {
    if (node->buffer == nullptr || graph.is_held(*node)) continue;
    ++inputs;
    bytes += node->buffer->bytes();
  }
  return inputs > usual_inputs && bytes > budget;
}

/// A dry tape's nodes take no memory, and they fuse best once the whole program is known.
void bound_chain(Node& node) {
  int chain = 0;
  for (const Ref& operand : node.operands) chain = std::max<int>(chain, operand.node->pending_ops);
  const bool is_elementwise = node.kind == Node::Kind::apply || node.kind == Node::Kind::gather || node.lays();
  node.ends_chain = is_elementwise && chain >= most_pending_ops;
  node.pending_ops = is_elementwise && !node.ends_chain ? chain + 1 : 1;
}

/// Works out what the node needs, and evaluates its operands if that is too much.
void bound_needs(Node& node) {
  const int64_t byte_budget = node.device.capacity() / hoarded_share;
  const auto estimate = [&] {
    int ops = 0;
    int64_t bytes = 0;
    for (const Ref& operand : node.operands) {
      ops += operand.node->pending_ops;
      bytes += operand.node->needed_bytes;
    }
    // No other thread has the node yet.
    node.pending_ops.store(ops + 1, std::memory_order_relaxed);
    node.needed_bytes.store(std::min(bytes, byte_budget + 1), std::memory_order_relaxed);
  };
  estimate();
  if (node.pending_ops <= most_pending_ops && node.needed_bytes <= byte_budget) return;

  const auto held = node.device.lock();
  SmallVector<Node*> operands;
  for (const Ref& operand : node.operands) {
    if (operand.node->is_op()) operands.push_back(operand.node.get());
  }
  // Computing a tiny graph takes about as long as counting it.
  if (!operands.empty() && evaluate_directly(operands, Keep::all_held)) return estimate();

  // The estimate counts shared nodes once per path, and ops that have been evaluated since.
  const auto is_within_bounds = [&](int most_ops) {
    const Subgraph graph(std::array{&node});
    node.pending_ops = static_cast<int>(std::ranges::count_if(graph.nodes(), &Node::is_op));
    return node.pending_ops <= most_ops && !hoards_memory(graph, byte_budget);
  };
  if (is_within_bounds(most_pending_ops)) return;
  // Nothing fuses across an Op, so a cut there costs no launch.
  if (node.needs_ops) {
    try {
      run_ops(operands);
      if (is_within_bounds(most_pending_ops / 2)) return;
    } catch (const OutOfMemoryError&) {
      if (!free_pinned_memory(node.device)) throw;
    }
  }
  evaluate(operands, Keep::all_held);
  estimate();
}

/// Gives an op its operands. From here on, other threads can find it through them.
Ref connect(std::shared_ptr<Node> node, std::vector<Ref> operands, layout::View result, Checks checks) {
  if (node->device.is_sweep_due.load(std::memory_order_relaxed)) evaluate_old_summaries(node->device);
  node->checks = std::move(checks);
  node->operands = std::move(operands);
  for (const Ref& operand : node->operands) {
    if (operand.node->needs_ops) node->needs_ops = true;
    if (operand.node->needs_shared) node->needs_shared = true;
  }
  runtime::Tape::dry_on(node->device) != nullptr ? bound_chain(*node) : bound_needs(*node);
  // Such a thread may evaluate it at once, and so drop its operands.
  std::vector<std::shared_ptr<Node>> read(node->operands.size());
  std::ranges::transform(node->operands, read.begin(), &Ref::node);
  for (const std::shared_ptr<Node>& operand : read) {
    operand->readers.add(node);
    if (operand->bytes() >= least_watched_bytes) watch(operand, *node);
  }
  return {std::move(node), std::move(result)};
}

Ref apply_as(const math::ElementwiseOp& op, std::vector<Ref> operands, DType dtype, layout::View result) {
  if (result.size() == 0) return empty(result.shape, dtype, operands[0].node->device);
  auto node = pending(Node::Kind::apply, dtype, operands[0].view.size(), operands[0].node->device);
  node->op = &op;
  Checks checks = checks_of(operands);
  return connect(std::move(node), std::move(operands), std::move(result), std::move(checks));
}

Ref combine(Node::Kind kind, const math::Reduction& reduction, std::vector<Ref> fields, DType dtype, Extent extent,
            const Shape& shape, std::shared_ptr<const fusion::Windows> windows = {}) {
  runtime::Device& device = fields[0].node->device;
  const int64_t size = layout::element_count(shape);
  if (size == 0) return empty(shape, dtype, device);
  auto node = pending(kind, dtype, size, device);
  node->reduction = &reduction;
  node->extent = extent;
  node->windows = std::move(windows);
  Checks checks = checks_of(fields);
  return connect(std::move(node), std::move(fields), layout::View::row_major(shape), std::move(checks));
}

bool is_worth_picking(const Ref& x) {
  // A copy of this size costs no more memory than the least block of a pool.
  constexpr int64_t most_bytes = 256;
  constexpr int64_t largest_share = 64;
  const int64_t size = x.view.size();
  // A view of shared memory shows later changes.
  return size > 0 && size <= x.node->size / largest_share && size * itemsize(x.node->dtype) <= most_bytes &&
         x.view.is_row_major() && !x.node->needs_shared;
}

bool moves(const layout::View& view) { return view.last_position() != view.offset || !view.is_dense(); }

/// The dense view that all the operands follow, except those that stay on one element. Null if there is none.
const layout::View* shared_dense_view(const std::vector<Ref>& operands) {
  const auto first = std::ranges::find_if(operands, moves, &Ref::view);
  const layout::View& model = first != operands.end() ? first->view : operands[0].view;
  const auto follows = [&](const layout::View& view) {
    return layout::same_steps(model.shape, view.strides, model.strides) || !moves(view);
  };
  return model.is_dense() && std::ranges::all_of(operands, follows, &Ref::view) ? &model : nullptr;
}

}  // namespace

Ref stored(std::shared_ptr<runtime::Buffer> buffer, int64_t offset, int64_t size, DType dtype, layout::View view,
           runtime::Device& device) {
  auto node = std::make_shared<Node>(Node::Kind::stored, dtype, size, device);
  node->needed_bytes = buffer ? buffer->bytes() : 0;
  node->needs_shared = buffer && buffer->is_shared();
  node->buffer = std::move(buffer);
  node->offset = offset;
  return {std::move(node), std::move(view)};
}

Ref allocate(const Shape& shape, DType dtype, runtime::Device& device) {
  const int64_t size = layout::element_count(shape);
  return stored(device.allocate(std::max<int64_t>(size, 1) * itemsize(dtype), *runtime::current_stream(device)), 0,
                size, dtype, layout::View::row_major(shape), device);
}

Ref empty(const Shape& shape, DType dtype, runtime::Device& device) {
  return stored(nullptr, 0, 0, dtype, layout::View::row_major(shape), device);
}

Ref constant(const Shape& shape, DType dtype, PartBits bits, runtime::Device& device, int varying) {
  const int64_t size = layout::element_count(shape);
  if (size == 0) return empty(shape, dtype, device);
  if (is_complex(dtype)) {
    const auto part = [&](uint64_t word) { return constant(shape, part_dtype(dtype), {word}, device); };
    return apply(math::complex_op, {part(bits[0]), part(bits[1])}, dtype);
  }
  auto node = pending(Node::Kind::constant, dtype, size, device);
  node->value = {bits[0], varying};
  return {std::move(node), layout::View::row_major(shape)};
}

Ref constant(std::string_view op, const Shape& shape, DType dtype, const Scalar& number, runtime::Device& device) {
  if (is_complex(dtype) || runtime::Tape::running_on(device) == nullptr)
    return constant(shape, dtype, encode_parts(op, number, dtype), device);
  if (is_integer(dtype) && NumberLimits::are_collected()) NumberLimits::require_fit(op, number, dtype);
  return constant(shape, dtype, encode_parts(op, number.varying_as(-1), dtype), device, number.varying());
}

Ref positions(int64_t count, runtime::Device& device, DType dtype) {
  if (count == 0) return empty({0}, dtype, device);
  return {pending(Node::Kind::position, dtype, count, device), layout::View::row_major({count})};
}

Ref apply(const math::ElementwiseOp& op, std::vector<Ref> operands, DType dtype) {
  if (operands[0].view.rank() == 0) {
    SmallVector<const Node*> nodes;
    for (const Ref& operand : operands) nodes.push_back(operand.node.get());
    if (std::shared_ptr<Node> known = folded(op, nodes, dtype)) return {std::move(known), {}};
  }
  const layout::View* dense = operands[0].view.size() > 0 ? shared_dense_view(operands) : nullptr;
  if (dense == nullptr || dense->is_row_major()) {
    layout::View result = layout::View::row_major(operands[0].view.shape);
    return apply_as(op, std::move(operands), dtype, std::move(result));
  }
  layout::View result{dense->shape, dense->strides};
  const int64_t span = result.last_position() + 1;
  for (Ref& operand : operands) operand.view = {{span}, {moves(operand.view) ? 1 : 0}, operand.view.offset};
  return apply_as(op, std::move(operands), dtype, std::move(result));
}

Ref row_major_copy(Ref x) {
  const DType dtype = x.node->dtype;
  layout::View result = layout::View::row_major(x.view.shape);
  return apply_as(math::copy_op, {std::move(x)}, dtype, std::move(result));
}

Ref picked(Ref x) {
  if (auto element = x.view.rank() == 0 ? known_element(*x.node, x.view.offset) : nullptr)
    return {std::move(element), {}};
  if (!is_worth_picking(x)) return x;
  const DType dtype = x.node->dtype;
  layout::View result{x.view.shape, x.view.strides};
  Ref copy = apply_as(math::copy_op, {std::move(x)}, dtype, std::move(result));
  copy.node->is_picked = true;
  return copy;
}

Ref unpicked(const Ref& x) {
  if (!x.node->is_picked) return x;
  const auto held = x.node->device.lock();
  if (!x.node->is_op()) return x;
  const Ref& source = x.node->operands[0];
  if (source.node->kind != Node::Kind::stored) return x;
  return {source.node, {x.view.shape, x.view.strides, source.view.offset + x.view.offset}};
}

Ref cast(Ref x, DType dtype) { return x.node->dtype == dtype ? x : apply(math::astype_op, {std::move(x)}, dtype); }

Ref gather(Ref offsets, Ref source, fusion::Offsets known, const Checks& checks) {
  const layout::View result = layout::View::row_major(source.view.shape);
  auto node = pending(Node::Kind::gather, source.node->dtype, result.size(), source.node->device);
  node->offsets = known;
  std::vector operands{std::move(offsets), std::move(source)};
  Checks all = checks_of(operands);
  all.add(checks);
  return connect(std::move(node), std::move(operands), result, std::move(all));
}

Ref shift(Ref x, Laying laying, int64_t size) {
  Shape shape = x.view.shape;
  shape[laying.axis] = size;
  auto node = pending(Node::Kind::shift, x.node->dtype, layout::element_count(shape), x.node->device);
  node->laying = laying;
  Checks checks = x.node->checks;
  return connect(std::move(node), {std::move(x)}, layout::View::row_major(shape), std::move(checks));
}

Ref join(std::vector<Ref> parts, int axis, const char* name) {
  // A kernel that reads a join looks at every part for each element.
  constexpr int most_fused_parts = 8;
  Shape shape = parts[0].view.shape;
  for (const Ref& part : std::span(parts).subspan(1)) shape[axis] += part.view.shape[axis];
  const layout::View whole = layout::View::row_major(shape);
  auto node = pending(Node::Kind::join, parts[0].node->dtype, whole.size(), parts[0].node->device);
  node->laying.axis = axis;
  if (name != nullptr) {
    Op op{name, {{shape, node->dtype}}};
    int64_t start = 0;
    for (const Ref& part : parts) {
      op.places.push_back({part.view.shape, whole.strides, start * whole.strides[axis]});
      start += part.view.shape[axis];
    }
    if (length(parts) > most_fused_parts) return record_one(std::move(op), std::move(parts));
    node->call = std::make_shared<Call>(Call{std::move(op), {node}});
  }
  Checks checks = checks_of(parts);
  return connect(std::move(node), std::move(parts), whole, std::move(checks));
}

std::vector<Ref> record(Op op, std::vector<Ref> operands, runtime::Device& device, std::optional<Checks> checks) {
  if (!checks) checks = checks_of(operands);
  const auto call = std::make_shared<Call>(Call{std::move(op)});
  std::vector<Ref> results;
  std::shared_ptr<Node> first;
  for (const auto& [shape, dtype, updates] : call->op.results) {
    const layout::View view = layout::View::row_major(shape);
    results.push_back(view.size() > 0 ? Ref{pending(Node::Kind::result, dtype, view.size(), device), view}
                                      : empty(shape, dtype, device));
    call->results.push_back(view.size() > 0 ? results.back().node : nullptr);
    if (first == nullptr) first = call->results.back().lock();
  }
  if (first == nullptr) return results;
  // Another thread could otherwise run the call before its other results have their edges.
  const auto held = results.size() > 1 ? device.lock() : std::unique_lock<std::recursive_mutex>();
  first->call = call;
  first->needs_ops = true;
  connect(first, std::move(operands), {}, *checks);
  for (const Ref& result : results) {
    Node& node = *result.node;
    if (&node == first.get() || node.size == 0) continue;
    node.checks = *checks;
    node.operands.push_back({first, {}});
    node.pending_ops = first->pending_ops + 1;
    node.needed_bytes = first->needed_bytes.load();
    node.needs_ops = true;
    node.needs_shared = first->needs_shared.load();
    first->readers.add(result.node);
  }
  return results;
}

Ref reduce(const math::Reduction& reduction, std::vector<Ref> fields, DType dtype, Extent extent, const Shape& shape) {
  return combine(Node::Kind::reduce, reduction, std::move(fields), dtype, extent, shape);
}

Ref matmul(Ref a, Ref b, DType dtype, Extent extent, std::shared_ptr<const fusion::Windows> windows) {
  const Shape shape(a.view.shape.begin(), a.view.shape.end() - 1);
  extent.axes = 1U << shape.size();
  return combine(Node::Kind::matmul, math::sum_reduction, {std::move(a), std::move(b)}, dtype, extent, shape,
                 std::move(windows));
}

Ref scan(const math::Reduction& reduction, std::vector<Ref> fields, int axis) {
  const DType dtype = fields[0].node->dtype;
  const Shape shape = fields[0].view.shape;
  return combine(Node::Kind::scan, reduction, std::move(fields), dtype, {1U << axis}, shape);
}

}  // namespace isobit::graph
