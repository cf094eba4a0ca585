#include "ops/sort/sort_rows.h"

#include "graph/record.h"

namespace isobit::ops {

using fusion::Permutation;
using graph::Ref;
using graph::Runner;

SortedRows sort_rows(const Runner& runner, const Ref& keys, const SortRequest& request) {
  const Target& target = runner.target;
  fusion::SortStep step{.dtype = keys.node->dtype,
                        .descending = request.descending,
                        .writes_keys = request.wants_keys,
                        .origins = request.wants_origins ? Permutation::made : Permutation::none,
                        .counting = request.counting};
  const auto room = [&] {
    return SortedRows{step.writes_keys ? runner.fresh(keys.view.shape, step.dtype) : Ref(),
                      request.wants_origins ? runner.fresh(keys.view.shape, step.counting) : Ref()};
  };
  SortedRows sorted{Runner::packed(keys), {}};
  if (fusion::sorts_by_network(request.rows, target)) {
    SortedRows next = room();
    runner.run(fusion::sort_by_network(step, request.rows, target), {sorted.keys}, {next.keys, next.origins});
    return next;
  }

  const int bits = std::clamp(request.bits, 1, bit_width(step.dtype));
  const Ref counts = runner.fresh({fusion::digit_counts(request.rows, target)}, step.counting);
  for (int shift = 0; shift < bits; shift += fusion::digit_bits) {
    step.writes_keys = request.wants_keys || shift + fusion::digit_bits < bits;
    runner.run(fusion::count_digits(step, request.rows, shift, target), {sorted.keys}, {counts});
    const Ref sums = Runner::packed(graph::scan(math::sum_reduction, {counts}, 0));
    SortedRows next = room();
    runner.run(fusion::move_by_digit(step, request.rows, shift, target), {sorted.keys, sums, sorted.origins},
               {next.keys, next.origins});
    sorted = std::move(next);
    if (request.wants_origins) step.origins = Permutation::moved;
  }
  return sorted;
}

}  // namespace isobit::ops
