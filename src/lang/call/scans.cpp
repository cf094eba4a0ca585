#include "lang/call/scans.h"

#include "graph/evaluate.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/reduction.h"
#include "math/segments.h"
#include "ops/indexing/kernels.h"
#include "ops/indexing/selection.h"
#include "ops/sort/kernels.h"

namespace isobit::lang {
namespace {

using ScanRule = Counter::Rule;

const math::Reduction& reduction_of(ScanRule rule) {
  switch (rule) {
    case ScanRule::add: return math::segmented_sum;
    case ScanRule::last: return math::segmented_last;
    case ScanRule::first: return math::segmented_first;
    case ScanRule::maximum: return math::segmented_maximum;
    case ScanRule::minimum: return math::segmented_minimum;
    case ScanRule::greater: return math::segmented_first_greatest;
    case ScanRule::greater_equal: return math::segmented_last_greatest;
    case ScanRule::less: return math::segmented_first_least;
    default: return math::segmented_last_least;
  }
}

/// A thread takes one visit, in the order of the elements. The scan up to the visit before gives the element that it
/// finds, and the scan up to an element's last visit gives the array its new value.
struct DeliverKernel {
  bool is_capped;
  /// These two are -1 if there is just one element.
  int positions;
  int visits;
  /// The scan has sums if this is -1, and otherwise the numbers of the visits whose outcomes win.
  int outcomes;
  int scanned;
  int olds;
  int array;
  ir::Argument count;
  ir::Argument offset;
  ir::Argument size;
  ir::Argument cap;

  ir::Value after(ops::KernelBuilder& builder, ir::Value old, ir::Value item) const {
    const ir::Value total = builder.load({scanned, item});
    if (outcomes >= 0) return select(total >= 0, builder.load({outcomes, max(total, 0)}), old);
    if (!is_capped) return old + convert(total, old.dtype());
    const ir::Value room = builder.argument(cap) - convert(old, int64);
    const ir::Value added = convert(min(bits(total), bits(room)), old.dtype());
    return select(convert(old, int64) < builder.argument(cap), old + added, old);
  }

  void build(ops::KernelBuilder& builder) const {
    const ir::Value last = builder.argument(count) - 1;
    const auto position = [&](ir::Value item) {
      return positions < 0 ? item.like(0) : convert(builder.load({positions, item}), int64);
    };
    builder.for_each_item(last + 1, cpu_chunk, [&](ir::Value item) {
      const ir::Value own = position(item);
      builder.if_then(own < builder.argument(size), [&] {
        const ir::Address found{olds, visits < 0 ? item : builder.load({visits, item})};
        const ir::Value old = builder.load(found);
        builder.if_then((item > 0) & (position(max(item - 1, 0)) == own),
                        [&] { builder.store(found, after(builder, old, item - 1)); });
        builder.if_then((item == last) | (position(min(item + 1, last)) != own),
                        [&] { builder.store({array, builder.argument(offset) + own}, after(builder, old, item)); });
      });
    });
  }

  static constexpr int cpu_chunk = 8192;
};

/// The operands are the array, the old elements, the scan and the outcomes, and perhaps the sorted positions with their
/// visits. It updates the first two.
struct Deliver {
  bool adds;
  bool is_capped;
  int64_t cap;
  /// The position of the one element, if there are no positions.
  int64_t position;

  void operator()(runtime::Plan& plan, graph::Tensors operands, graph::Tensors results) const {
    const int64_t count = results[1].size();
    const bool is_sorted = operands.size() > 4;
    const auto held = [&](const runtime::Tensor& x) { return adds ? x : x.as_bits(); };
    ops::LaunchBuilder launch(plan, "deliver", ops::groups_for(count, DeliverKernel::cpu_chunk, plan.target), count);
    launch.finish(DeliverKernel{.is_capped = is_capped,
                                .positions = is_sorted ? launch.read(operands[4]) : -1,
                                .visits = is_sorted ? launch.read(operands[5]) : -1,
                                .outcomes = adds ? -1 : launch.read(held(operands[3])),
                                .scanned = launch.read(operands[2]),
                                .olds = launch.write(held(results[1])),
                                .array = launch.write(held(results[0])),
                                .count = launch.pass(count),
                                .offset = launch.pass(results[0].view.offset + position),
                                .size = launch.pass(results[0].size()),
                                .cap = launch.pass(cap)});
  }
};

int64_t fixed_position(const CallScope& scope, const Counter& counter) {
  const std::span<const Id> indices = scope.program.indices(scope.program[counter.accesses[0]]);
  int64_t position = 0;
  for (int axis = 0; axis < length(indices); ++axis)
    position = position * scope.views[counter.array].shape[axis] + scope.host.integer(indices[axis]);
  return position;
}

}  // namespace

Scans::Scans(KernelCall& call, const CallScope& scope, const Phase& phase, std::span<const int> arrays,
             int64_t iterations)
    : call_(call), scope_(scope) {
  for (const int array : arrays) {
    VisitLog& log = logs_[array] = {scope.recording.counter(phase, array)};
    if (log.counter->reach == Counter::Reach::counted) {
      log.starts = call.filled(iterations, int64);
    } else {
      log.each = static_cast<int64_t>(log.counter->visits_per_iteration(scope));
      allocate(log, iterations * log.each);
    }
  }
}

void Scans::allocate(VisitLog& log, int64_t visits) const {
  const Counter& counter = *log.counter;
  const graph::Ref& target = call_.arrays[counter.array];
  const DType dtype = target.node->dtype;
  visits = std::max<int64_t>(visits, 1);
  log.olds = call_.blank({visits}, dtype);
  log.outcomes = call_.blank({visits}, counter.rule == ScanRule::add ? counter.sum_dtype(dtype) : dtype);
  log.flags = call_.blank({visits}, bool_);
}

void Scans::make_room(int array) {
  VisitLog& log = logs_.at(array);
  const Array counts(log.starts);
  const Array ends = cumulative_sum(counts);
  log.starts = graph::packed((ends - counts).impl());
  allocate(log, graph::read<int64_t>(ends[-1].impl()));
}

graph::Ref& Scans::storage_for(const LaunchBuffer& buffer, DType index_dtype) {
  VisitLog& log = logs_.at(buffer.number);
  switch (buffer.kind) {
    case BufferKind::visit_starts: return log.starts;
    case BufferKind::visit_positions:
      return log.positions = call_.filled(log.olds.view.size(), index_dtype, call_.arrays[buffer.number].view.size());
    case BufferKind::visit_olds: return log.olds;
    case BufferKind::visit_outcomes: return log.outcomes;
    default: return log.flags;
  }
}

void Scans::scan(int array, Journal& journal) {
  VisitLog& log = logs_.at(array);
  const Counter& counter = *log.counter;
  graph::Ref& target = call_.arrays[array];
  const int64_t size = target.view.size();
  const Shape shape = log.olds.view.shape;
  const DType counting = ops::counting_dtype(shape[0]);
  const bool adds = counter.rule == ScanRule::add;
  const bool is_fixed = counter.reach == Counter::Reach::fixed;
  const int64_t position = is_fixed ? fixed_position(scope_, counter) : 0;
  if (journal.covers(array))
    journal.save(array, is_fixed ? Array(call_.filled(1, int64, position)) : minimum(Array(log.positions), size - 1));

  // The positions in ascending order, and the visit that each came from.
  std::vector<graph::Ref> sorted;
  if (!is_fixed) {
    const ops::Sort sort{.rows = 1, .row_size = shape[0], .wants_permutation = true, .bits = ops::bits_below(size + 1)};
    const DType index_dtype = log.positions.node->dtype;
    sorted = graph::record({"sort", {{shape, index_dtype}, {shape, counting}}, sort},
                           {std::exchange(log.positions, {})}, call_.device);
  }
  const Array segments(is_fixed ? call_.filled(shape[0], int32) : sorted[0]);
  const Array visits = is_fixed ? arange(shape[0], {counting, Device(call_.device)}) : Array(sorted[1]);
  const auto in_order = [&](const graph::Ref& x) { return is_fixed ? Array(x) : ops::take_checked(Array(x), visits); };
  std::vector<graph::Ref> fields{(adds ? in_order(log.outcomes) : where(in_order(log.flags), visits, -1)).impl()};
  if (!adds || !is_fixed) fields.push_back(segments.impl());
  if (counter.rule >= ScanRule::maximum)
    fields.push_back(astype(in_order(log.outcomes), math::accumulator_dtype(target.node->dtype)).impl());
  const math::Reduction& reduction = adds && is_fixed ? math::sum_reduction : reduction_of(counter.rule);

  std::vector<graph::Ref> operands{target, log.olds, graph::scan(reduction, std::move(fields), 0), log.outcomes};
  operands.insert(operands.end(), sorted.begin(), sorted.end());
  const bool is_capped = adds && counter.guard;
  const int64_t cap = is_capped ? static_cast<int64_t>(counter.passing(scope_).high + 1) : 0;
  const DType dtype = target.node->dtype;
  graph::Op op{"deliver", {{target.view.shape, dtype, 0}, {shape, dtype, 1}}, Deliver{adds, is_capped, cap, position}};
  const std::vector<graph::Ref> made = call_.is_lazy
                                           ? record(std::move(op), std::move(operands), call_.device, call_.checks)
                                           : run_in_place(op, operands, call_.device);
  target.node = made[0].node;
  log = {.counter = log.counter, .each = log.each, .starts = log.starts, .olds = made[1]};
}

}  // namespace isobit::lang
