#include <utility>

#include "block/matrix_plan.h"
#include "block/scratch.h"
#include "block/staging.h"

// Both operands go to shared memory, a page of k at a time. Each thread then reads the rows and columns of its own
// sums, or its part of the operands of its warp's matrix instructions.
namespace isobit::block {
namespace {

/// One side of the product. `kept` is the axis that it shares with the sums, and the other one is k.
class Factor {
 public:
  /// In shared memory, neighbours are along k if `runs_along_k`, which only the left side can ask for.
  Factor(Group& group, const Tile& tile, int kept, bool runs_along_k, int page_depth, int start)
      : tile_(tile),
        kept_(kept),
        runs_along_k_(runs_along_k),
        size_(static_cast<int>(tile.placement.shape[kept])),
        staging_(group, slots(page_depth), tile.registers[0], size_ * page_depth, start) {}

  void write(int page) const { staging_.write(tile_, page); }

  /// For each register of the sums, the factors at `step` values of k from `k` on, which is a multiple of `step`.
  std::vector<Fields> read(const Placement& sums, Value k, int step) const {
    const Placement all = sums.seen_as(tile_.placement.shape, kept_ == 0 ? Axes{0, -1} : Axes{-1, 1});
    Placement own = all.without_repeats();
    const layout::Span distinct(own.registers);
    const int count = own.register_count();
    for (int bit = 0; 1 << bit < step; ++bit) own.registers.push_back(1U << (first_k_bit() + bit));
    Tile loaded = Tile::zeros(own, tile_.registers[0]);
    staging_.read(loaded, 0, {}, runs_along_k_ ? k : k * size_);

    std::vector<Fields> factors(all.register_count());
    for (int number = 0; number < length(factors); ++number) {
      const uint64_t first = *distinct.solve(layout::combination(all.registers, number));
      for (int j = 0; j < step; ++j) factors[number].push_back(loaded.registers[first + j * count][0]);
    }
    return factors;
  }

 private:
  int first_k_bit() const { return layout::first_bit(tile_.placement.shape, 1 - kept_); }

  Vectors slots(int page_depth) const {
    const int k_bits = floor_log2(tile_.placement.shape[1 - kept_]);
    Vectors all(k_bits + floor_log2(size_));
    for (int bit = 0; bit < length(all); ++bit) all[bit] = 1U << bit;
    const int low_k_bits = runs_along_k_ ? floor_log2(page_depth) : 0;
    if (kept_ == 0) std::rotate(all.begin() + low_k_bits, all.end() - (k_bits - low_k_bits), all.end());
    return all;
  }

  const Tile& tile_;
  int kept_;
  bool runs_along_k_;
  int size_;
  Staging staging_;
};

using Chains = std::vector<ir::Variable>;

void link_by_threads(const Chains& chains, const Placement& sums, const Factor& left, const Factor& right, Value k,
                     int step) {
  const std::vector<Fields> lefts = left.read(sums, k, step);
  const std::vector<Fields> rights = right.read(sums, k, step);
  for (int number = 0; number < length(chains); ++number) {
    Value sum = chains[number].get();
    for (int j = 0; j < step; ++j) sum = multiply_add(lefts[number][j], rights[number][j], sum);
    chains[number].set(sum);
  }
}

void link_by_warps(const Chains& chains, const MatrixPlan& plan, const Factor& left, const Factor& right, Value k) {
  const Value thread = k.builder().thread_id(int32);
  const Value own_k = k + ((thread >> floor_log2(plan.shape.side())) & (plan.shape.depth() - 1));
  const std::vector<Fields> as = (plan.is_transposed ? right : left).read(plan.of_a, own_k, 1);
  const std::vector<Fields> bs = (plan.is_transposed ? left : right).read(plan.of_b, own_k, 1);
  for (int block = 0; block < length(as); ++block) {
    std::vector<Value> lanes(plan.shape.type.lanes);
    for (int lane = 0; lane < length(lanes); ++lane) lanes[lane] = chains[plan.register_of(block, lane)].get();
    const Value sums = matrix_fma(as[block][0], bs[block][0], pack(lanes));
    for (int lane = 0; lane < length(lanes); ++lane) chains[plan.register_of(block, lane)].set(extract(sums, lane));
  }
}

}  // namespace

Tile dot(Group& group, const Tile& a, const Tile& b, Tile sums, int64_t first, int64_t run) {
  ir::Builder& builder = group.builder();
  const DType dtype = sums.registers[0][0].dtype();
  const int bytes = itemsize(dtype);
  const int64_t rows = std::max<int64_t>(a.placement.shape[0], 16);
  const int64_t columns = std::max<int64_t>(b.placement.shape[1], 16);
  const auto depth = static_cast<int>(std::min(run, floor_pow2(Group::shared_bytes / ((rows + columns) * bytes))));
  const std::optional<MatrixPlan> plan =
      group.has_matrix_fma() ? plan_matrix_fma(sums.placement, dtype, depth) : std::nullopt;
  const int step = plan ? plan->shape.depth() : std::min(depth, 16 / bytes);

  Chains chains;
  chains.reserve(sums.registers.size());
  for (const Fields& sum : sums.registers) chains.emplace_back(sum[0]);
  for (auto page = static_cast<int>(first / depth); page < (first + run) / depth; ++page) {
    const int start = group.reserve(static_cast<int>((rows + columns) * depth * bytes));
    const Factor left(group, a, 0, !plan, depth, start);
    const Factor right(group, b, 1, false, depth, start + static_cast<int>(rows * depth * bytes));
    left.write(page);
    right.write(page);
    builder.barrier();
    builder.for_range(0, builder.constant({int32}, depth), step, [&](Value k) {
      plan ? link_by_warps(chains, *plan, left, right, k)
           : link_by_threads(chains, sums.placement, left, right, k, step);
    });
  }
  for (int number = 0; number < length(chains); ++number) sums.registers[number] = {chains[number].get()};
  return sums;
}

}  // namespace isobit::block
