#include "ops/kernel_builder.h"

#include "block/scan.h"

namespace isobit::ops {

void KernelBuilder::for_each_item(Value count, int cpu_chunk, const std::function<void(Value)>& visit) {
  if (is_gpu()) {
    const Value item = block::thread_iterations(*this, 1, int64)[0];
    return if_then(item < count, [&] { visit(item); });
  }
  const Value first = group() * cpu_chunk;
  for_range(first, min(first + cpu_chunk, count), 1, visit);
}

void KernelBuilder::share_out(int count, const std::function<void(Value)>& visit) {
  if (count == threads()) return visit(thread());
  for_range(thread(), integer(count, int32), threads(), visit);
}

KernelBuilder::Sums KernelBuilder::sum_over_threads(Value own) const {
  // With no shuffles, each step within a warp takes two barriers, and so more is left to the one between warps.
  const int width = std::min(target.has_shuffles ? target.warp_size : 4, threads());
  block::Prefixes sums(math::sum_reduction.combine, {own.like(0)}, {own});
  sums.span_lanes(width);
  sums.span_warps(threads() / width, width);
  return {sums.vectors()[0][0] - own, sums.total()[0]};
}

}  // namespace isobit::ops
