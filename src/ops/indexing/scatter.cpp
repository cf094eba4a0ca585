#include "ops/indexing/scatter.h"

#include "graph/evaluate.h"
#include "graph/op.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/indexing.h"
#include "isobit/manipulation.h"
#include "isobit/reduction.h"
#include "isobit/sorting.h"
#include "ops/indexing/scatter_kernels.h"
#include "ops/indexing/selection.h"
#include "ops/sort/sorting.h"

namespace isobit {
namespace {

using graph::Ref;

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
    operands = {x.impl(), graph::packed(ops::apart_from(x, astype(given.keys, scatter.counting()))),
                ops::apart_from(x, given.updates)};
  }

  graph::Op op;
  std::vector<Ref> operands;
};

/// Sorting counts with no chain of additions, which a GPU would take one at a time.
Array count_by_sorting(const Array& keys, int64_t bins) {
  const Array sorted = ops::sort_low_bits("bincount", keys, ops::bits_below(bins));
  const Array bounds = searchsorted(sorted, arange(bins + 1, {keys.dtype(), keys.device()}));
  return bounds[{Slice{.start = 1}}] - bounds[{Slice{.stop = -1}}];
}

}  // namespace

Ref ops::apart_from(const Array& x, const Array& values) {
  return values.impl().node == x.impl().node ? graph::row_major_copy(values.impl()) : values.impl();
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

Array bincount(const Array& x, const std::optional<Array>& weights, int64_t minlength) {
  require<TypeError>(is_integer(x.dtype()) || x.dtype() == bool_, "bincount: counts integers, not {}; cast with astype",
                     x.dtype());
  require(x.ndim() == 1, "bincount: takes an array of one axis, not of the shape {}; reshape it to (-1,)", x.shape());
  require(minlength >= 0, "bincount: minlength is {}, but must not be negative", minlength);
  const Array addends = weights ? ops::brought_to("bincount", *weights, x.device())
                                : broadcast_to(ones({}, {int64, x.device()}), x.shape());
  require(addends.shape() == x.shape(), "bincount: weights of shape {} do not match the shape {}", addends.shape(),
          x.shape());
  int64_t bins = minlength;
  if (x.size() > 0) {
    // As unsigned, a negative number is greater than any other.
    const auto greatest = graph::read<uint64_t>(max(astype(x, uint64)).impl());
    require(greatest < max_elements, "bincount: takes values from 0 to below 2^56, not {}",
            is_signed(x.dtype()) ? std::to_string(static_cast<int64_t>(greatest)) : std::to_string(greatest));
    bins = std::max(bins, static_cast<int64_t>(greatest) + 1);
  }
  ops::check_shape("bincount", {bins});
  if (!weights && x.size() > 0 && x.device().impl().target().family == Target::Family::gpu)
    return count_by_sorting(astype(x, ops::counting_dtype(bins + 1)), bins);
  return ops::scatter(
      zeros({bins}, {addends.dtype(), x.device()}),
      {.target = layout::View::row_major({bins}), .keys = x, .updates = addends, .op = &math::find_op("add")});
}

}  // namespace isobit
