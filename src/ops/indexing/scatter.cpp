#include "ops/indexing/scatter.h"

#include "base/interrupts.h"
#include "graph/evaluate.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/indexing.h"
#include "isobit/manipulation.h"
#include "isobit/reduction.h"
#include "isobit/sorting.h"
#include "ops/indexing/scatter_kernels.h"
#include "ops/indexing/selection.h"
#include "ops/sort/sort_rows.h"

namespace isobit {
namespace {

using graph::Ref;
using graph::Runner;

int bits_below(int64_t limit) { return floor_log2(limit - 1) + 1; }

/// `source` has a node if the scatter has a source.
void apply_sorted(const Runner& runner, const fusion::Scatter& scatter, const Ref& keys, const Ref& updates,
                  const Ref& source, const Ref& target) {
  // Whatever can fail comes before the first store.
  std::vector<Runner::Ready> walks;
  for (fusion::Job& job : fusion::scatter_runs(scatter, runner.target)) walks.push_back(runner.prepare(std::move(job)));
  const ops::SortedRows sorted = ops::sort_rows(runner, keys,
                                                {.rows = {1, scatter.count()},
                                                 .wants_origins = true,
                                                 .counting = scatter.counting(),
                                                 .bits = bits_below(scatter.key_count())});
  const Ref bounds = runner.fresh({fusion::run_bounds(scatter)}, scatter.counting());
  runner.run(fusion::find_runs(scatter, runner.target), {sorted.keys}, {bounds});
  const auto whole = interrupts::hold_off(source.node == nullptr);
  for (const Runner::Ready& walk : walks)
    runner.launch(walk, {sorted.keys, updates, sorted.origins, bounds, source}, {target});
}

fusion::Scatter scatter_of(const ops::Updates& updates) {
  return {updates.updates.dtype(), updates.op, updates.target, updates.updates.impl().view};
}

Array keys_of(const ops::Updates& updates) { return astype(updates.keys, scatter_of(updates).counting()); }

/// Of (target, keys, updates), for a target of `size` elements.
graph::Routine routine_for(const ops::Updates& updates, int64_t size) {
  const fusion::Scatter unplaced = scatter_of(updates);
  const bool are_distinct = updates.are_distinct || unplaced.count() == 1;
  const bool sorts = !are_distinct && !fusion::goes_in_turn(unplaced, updates.keys.device().impl().target());
  const auto apply = [=](const Runner& runner, std::span<const Ref> operands, const Ref& source, Ref target) {
    const Ref& rows = operands[2];
    graph::evaluate(std::array{operands[1].node.get(), rows.node.get()});
    const Ref keys = Runner::packed(operands[1]);
    // The rows may be a copy of the updates, and so lie otherwise.
    fusion::Scatter scatter = fusion::with_merged_rows({unplaced.dtype, unplaced.op, unplaced.target, rows.view});
    scatter.target.offset += target.node->offset + target.view.offset;
    scatter.updates.offset += rows.node->offset;
    scatter.has_source = source.node != nullptr;
    if (sorts) {
      apply_sorted(runner, scatter, keys, rows, source, target);
    } else {
      const auto job_of = are_distinct ? fusion::scatter_distinct : fusion::scatter_in_turn;
      const Runner::Ready ready = runner.prepare(job_of(scatter, runner.target));
      const auto whole = interrupts::hold_off();
      runner.launch(ready, {keys, rows}, {target});
    }
    return target;
  };
  graph::Routine routine{
      "scatter",
      [=](const Runner& runner, std::span<const Ref> operands) { return apply(runner, operands, {}, operands[0]); },
      true};
  if (sorts && fusion::visits_every_row(unplaced) && updates.target.is_row_major() && updates.target.size() == size) {
    routine.run_apart = [=](const Runner& runner, std::span<const Ref> operands) {
      return apply(runner, operands, Runner::packed(operands[0]), runner.fresh({size}, unplaced.dtype));
    };
  }
  return routine;
}

/// Sorting counts with no chain of additions, which a GPU would take one at a time.
Array count_by_sorting(const Array& keys, int64_t bins) {
  const ops::SortRequest request{.rows = {1, keys.size()}, .bits = bits_below(bins)};
  const auto run = [request](const Runner& runner, std::span<const Ref> operands) {
    return ops::sort_rows(runner, operands[0], request).keys;
  };
  const Array sorted(graph::defer({"bincount", run}, {keys.impl()}, keys.shape(), keys.dtype()));
  const Array bounds = searchsorted(sorted, arange(bins + 1, {keys.dtype(), keys.device()}));
  return bounds[{Slice{.start = 1}}] - bounds[{Slice{.stop = -1}}];
}

}  // namespace

Ref ops::apart_from(const Array& x, const Array& values) {
  return values.impl().node == x.impl().node ? graph::row_major_copy(values.impl()) : values.impl();
}

Array ops::scatter(const Array& x, const Updates& updates) {
  if (updates.updates.size() == 0 || x.size() == 0) return x;
  std::vector operands{x.impl(), apart_from(x, keys_of(updates)), apart_from(x, updates.updates)};
  graph::Checks checks = updates.checks ? *updates.checks : graph::checks_of(operands);
  return Array(
      graph::defer(routine_for(updates, x.size()), std::move(operands), x.shape(), x.dtype(), std::move(checks)));
}

void ops::scatter_now(const Ref& x, const Updates& updates) {
  const std::array operands{x, keys_of(updates).impl(), updates.updates.impl()};
  graph::with_runner(x.node->device,
                     [&](const Runner& runner) { return routine_for(updates, x.view.size()).run(runner, operands); });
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
    return count_by_sorting(astype(x, fusion::counting_dtype(bins + 1)), bins);
  return ops::scatter(
      zeros({bins}, {addends.dtype(), x.device()}),
      {.target = layout::View::row_major({bins}), .keys = x, .updates = addends, .op = &math::find_op("add")});
}

}  // namespace isobit
