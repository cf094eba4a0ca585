#include "graph/evaluate.h"
#include "graph/op.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/indexing.h"
#include "isobit/manipulation.h"
#include "isobit/sharing.h"
#include "ops/indexing/deferred_errors.h"
#include "ops/indexing/kernels.h"
#include "ops/indexing/selection.h"

// Stores into an array. Those that index with arrays are scatters.
namespace isobit {
namespace {

using graph::Ref;
using layout::View;

/// Gives `values`, or a copy if they are in the node of `x`, which a store must have to itself.
Ref apart_from(const Array& x, const Array& values) {
  return values.impl().node == x.impl().node ? graph::row_major_copy(values.impl()) : values.impl();
}

/// A scatter as the graph takes it.
struct ScatterCall {
  ScatterCall(const Array& x, const ops::Updates& given) {
    const layout::View& rows = given.updates.impl().view;
    const ops::Scatter scatter{x.dtype(), given.op, given.target, rows, given.are_distinct || rows.shape[0] == 1};
    op = {.name = "scatter",
          .results = {{.shape = x.shape(), .dtype = x.dtype(), .updates = 0}},
          .attributes = scatter,
          .can_update_apart = scatter.visits_every_row(x.device().impl().target()) && given.target.is_row_major() &&
                              given.target.size() == x.size()};
    operands = {x.impl(), graph::packed(apart_from(x, astype(given.keys, scatter.key_runs().counting()))),
                apart_from(x, given.updates)};
    if (given.runs == nullptr) return;
    operands[1] = given.runs->front();
    operands.insert(operands.end(), given.runs->begin() + 1, given.runs->end());
  }

  graph::Op op;
  std::vector<Ref> operands;
};

/// One store into `x`. `op` combines an element with its update, or is null if the update replaces it.
class Store {
 public:
  Store(const char* name, const Places& places, const char* op, const Operand& values)
      : name_(name),
        x_(places.array),
        location_(places.location),
        op_(op != nullptr ? &math::find_op(op) : nullptr),
        values_(cast(values)) {
    require<TypeError>(op_ == nullptr || op_->takes(x_.dtype()), "{}: {} numbers have no order; use set or add", name,
                       x_.dtype());
  }

  Array into(const std::vector<Index>& indices) const {
    // This needs no count of the mask, and so no wait.
    if (const auto mask = values_.size() == 1 ? ops::lone_mask(indices, x_.shape(), x_.device()) : std::nullopt) {
      Shape padded = mask->shape();
      padded.resize(x_.ndim(), 1);
      return where(reshape(*mask, padded), combined(x_, reshape(values_, {})), x_);
    }
    const ops::Selection picked(name_, View::row_major(x_.shape()), x_.device(), indices);
    if (picked.arrays.has_any()) return scattered(picked);
    const Array values = fitted(picked.view.shape);
    return placed(picked.view, op_ != nullptr ? combined(x_[indices], values) : values);
  }

 private:
  Array cast(const Operand& values) const {
    const auto* array = std::get_if<Array>(&values);
    if (array == nullptr)
      return Array(graph::constant(name_, {}, x_.dtype(), std::get<Scalar>(values), x_.device().impl()));
    ops::check_cast(name_, array->dtype(), x_.dtype());
    return astype(ops::brought_to(name_, *array, x_.device()), x_.dtype());
  }

  Array combined(const Array& old, const Array& values) const {
    return op_ != nullptr ? detail::apply(op_->name, {old, values}) : values;
  }

  /// Broadcasts the values to `shape`. They may have extra leading axes of size 1.
  Array fitted(const Shape& shape) const {
    Array values = values_;
    while (values.ndim() > length(shape) && values.shape()[0] == 1) values = values[0];
    require(layout::broadcast_shapes(values.shape(), shape) == shape,
            "{}: values of shape {} do not broadcast to {}, the shape of what is indexed; only sizes of 1 can grow",
            name_, values_.shape(), shape);
    return broadcast_to(values, shape);
  }

  Array placed(const View& place, const Array& values) const {
    if (place.size() == 0) return snapshot(x_);
    if (place.size() == x_.size() && place.is_row_major()) return reshape(values, x_.shape(), true);
    return Array(graph::record_one({.name = "store", .results = {{x_.shape(), x_.dtype(), 0}}, .places = {place}},
                                   {x_.impl(), apart_from(x_, values)}));
  }

  Array scattered(const ops::Selection& picked) const {
    const Array values = fitted(picked.with_array_axes().shape);
    const graph::Checks own = picked.arrays.check();
    if (own.empty()) return scattered(picked, values, own);
    const Ref fault = own.first_fault();
    ops::make_room_for_errors(fault.node->device);
    // The indices may have changed by the time that anything asks.
    if (fault.node->needs_shared && !runtime::is_tracing()) graph::evaluate(fault);
    Array result = scattered(picked, values, own);
    ops::defer_errors({fault, {std::make_shared<ops::StoreSite>(ops::StoreSite{name_, location_})}});
    return result;
  }

  /// `own` is the check of the indices.
  Array scattered(const ops::Selection& picked, const Array& values, const graph::Checks& own) const {
    const ops::IndexArrays& arrays = picked.arrays;
    if (values.size() == 0 || x_.size() == 0) return snapshot(x_);

    const fusion::Offsets known = arrays.known_offsets();
    const int64_t unit = std::max<int64_t>(known.unit, 1);
    View target = picked.view;
    target.shape.insert(target.shape.begin(), known.furthest / unit + 1);
    target.strides.insert(target.strides.begin(), unit);
    Array keys = reshape(arrays.offsets(unit), {arrays.size()});
    if (!own.empty())
      keys = where(Array(graph::apply(math::is_fault_op, {own.first_fault()}, bool_)), target.shape[0], keys);

    Axes order = layout::axes_in_order(values.ndim());
    std::rotate(order.begin(), order.begin() + picked.place, order.begin() + picked.place + arrays.shape().size());
    Shape rows = target.shape;
    rows[0] = arrays.size();

    // A store that fails takes nothing from its values. So `x[i] += v` raises once, though its read failed too.
    graph::Checks checks = x_.impl().node->checks;
    checks.add(arrays.inherited());
    checks.add(values.impl().node->checks.unless_failed(own));
    if (!own.empty()) checks.note_store();
    return ops::scatter(x_, {.target = target,
                             .keys = keys,
                             .updates = reshape(permute_dims(values, order), rows),
                             .op = op_,
                             .are_distinct = picked.is_distinct,
                             .checks = checks});
  }

  const char* name_;
  const Array& x_;
  const std::string& location_;
  const math::ElementwiseOp* op_;
  Array values_;
};

}  // namespace

ops::Runs ops::find_runs(const Array& keys, int64_t rows) {
  const KeyRuns runs{rows, keys.size()};
  const DType dtype = runs.counting();
  return graph::record(
      {"scatter_sort", {{keys.shape(), dtype}, {keys.shape(), dtype}, {{runs.bound_count()}, dtype}}, runs},
      {graph::packed(astype(keys, dtype).impl())}, keys.device().impl());
}

Array ops::scatter(const Array& x, const Updates& updates) {
  if (updates.updates.size() == 0 || x.size() == 0) return x;
  ScatterCall call(x, updates);
  return Array(graph::record_one(std::move(call.op), std::move(call.operands), updates.checks));
}

void ops::scatter_in_place(const Array& x, const Updates& updates) {
  const ScatterCall call(x, updates);
  graph::run_in_place(call.op, call.operands, x.device().impl());
}

Places Array::at(std::vector<Index> indices, std::source_location where) const {
  return {*this, std::move(indices), fmt::format("{}:{}", where.file_name(), where.line())};
}

Array Places::set(const Operand& values) const { return Store("store", *this, nullptr, values).into(indices); }
Array Places::add(const Operand& values) const { return Store("at.add", *this, "add", values).into(indices); }
Array Places::multiply(const Operand& values) const {
  return Store("at.multiply", *this, "multiply", values).into(indices);
}
Array Places::min(const Operand& values) const { return Store("at.min", *this, "minimum", values).into(indices); }
Array Places::max(const Operand& values) const { return Store("at.max", *this, "maximum", values).into(indices); }

}  // namespace isobit
