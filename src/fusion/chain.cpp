#include "fusion/gpu/loads.h"

// The last step of the inner tree: a thread for each result folds the blocks from the left.
namespace isobit::fusion {
namespace {

struct Chain {
  static constexpr std::string_view name = "chain";
  /// The leaves in a block, and the blocks that a thread loads at once.
  int block_size;
  int blocks;

  void build(Body& body) const {
    const Schedule& schedule = body.schedule();
    const Value result = block::thread_iterations(body.builder(), 1, schedule.index_dtype)[0];
    body.builder().if_then(result < body.size(0, schedule.kept_rank), [&] {
      const std::vector<Value> kept = body.unravel({}, result, schedule.kept_rank);
      const Value count = body.size(schedule.kept_rank, schedule.rank);
      const int batch = block_size * blocks;
      const block::FieldsVariable chain(body.identity(1));
      body.builder().for_range(0, count, batch, [&](Value first) {
        std::vector<Site> sites(batch);
        for (int i = 0; i < batch; ++i) sites[i] = {body.unravel(kept, first + i, schedule.rank), first + i < count};
        const std::vector<Partials> leaves = run_together(body, sites);
        for (auto block = leaves.begin(); block != leaves.end(); block += block_size) {
          chain.set(body.combiner()(chain.get(), block::fold(body.combiner(), {block, block + block_size})));
        }
      });
      body.finish(chain.get(), {kept}, body.index(0));
    });
  }
};

}  // namespace

Choice choose_chain(const Problem& problem, const Target& target) {
  // The fold is serial, but a GPU's thread can have the leaves of many blocks on their way.
  constexpr int bytes_in_flight = 256;
  const bool is_gpu = target.is_gpu();
  const int leaves_in_flight =
      is_gpu ? static_cast<int>(floor_pow2(bytes_in_flight / partials_size(problem.terms))) : 1;
  const int group_size = std::min(target.warp_size, target.max_group_size);
  const auto block = static_cast<int>(problem.block);
  const int blocks = std::max(leaves_in_flight / block, 1);
  return {.schedule = {.axis = problem.rank() - 1, .group_size = group_size},
          .groups = ceil_div(problem.kept_size(), group_size),
          .strategy = Chain{.block_size = block, .blocks = blocks},
          .is_unrolled = block > 1 && blocks == 1};
}

}  // namespace isobit::fusion
