#include "fusion/job.h"

#include "block/scan.h"

namespace isobit::fusion {

int job_threads(const Target& target) { return std::min(target.max_group_size, 256); }

int64_t groups_for(int64_t items, int cpu_chunk, const Target& target) {
  return ceil_div(items, target.family == Target::Family::gpu ? job_threads(target) : cpu_chunk);
}

JobBody::JobBody(const char* name, const Target& of_target) : target(of_target), builder({name, job_threads(target)}) {}

int JobBody::buffer(DType dtype) {
  return builder.declare({ir::Memory::Space::global, part_dtype(block::stored_dtype(dtype))});
}

int JobBody::scratch(DType dtype, int size) {
  return builder.declare({is_gpu() ? ir::Memory::Space::shared : ir::Memory::Space::local, dtype, size});
}

void JobBody::for_each_item(Value count, int cpu_chunk, const std::function<void(Value)>& visit) {
  if (is_gpu()) {
    const Value item = block::thread_iterations(builder, 1, int64)[0];
    return builder.if_then(item < count, [&] { visit(item); });
  }
  const Value first = group() * cpu_chunk;
  builder.for_range(first, min(first + cpu_chunk, count), 1, visit);
}

void JobBody::share_out(int count, const std::function<void(Value)>& visit) {
  if (count == threads()) return visit(thread());
  builder.for_range(thread(), constant(count, int32), threads(), visit);
}

Value JobBody::partition_point(Value first, Value last, const std::function<Value(Value)>& holds) {
  const ir::Variable low(first);
  const ir::Variable high(last);
  builder.while_loop([&] { return low.get() < high.get(); },
                     [&] {
                       const Value middle = (low.get() + high.get()) >> 1;
                       const Value is_before = holds(middle);
                       low.set(select(is_before, middle + 1, low.get()));
                       high.set(select(is_before, high.get(), middle));
                     });
  return low.get();
}

JobBody::Sums JobBody::sum_over_threads(Value own) const {
  // With no shuffles, each step within a warp takes two barriers, and so more is left to the one between warps.
  const int width = std::min(target.has_shuffles ? target.warp_size : 4, threads());
  block::Prefixes sums(math::sum_reduction.combine, {own.like(0)}, {own});
  sums.span_lanes(width);
  sums.span_warps(threads() / width, width);
  return {sums.vectors()[0][0] - own, sums.total()[0]};
}

}  // namespace isobit::fusion
