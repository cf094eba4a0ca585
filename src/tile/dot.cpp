#include <utility>

#include "tile/board.h"
#include "tile/scratch.h"

// Both operands go to shared memory, a page of k at a time. Each thread then reads the rows and columns of its own
// sums.
namespace isobit::tile {
namespace {

/// One side of the product. `kept` is the axis that it shares with the sums, and the other one is k.
class Factor {
 public:
  Factor(Group& group, const Tile& tile, int kept, int page_depth, int start)
      : tile_(tile),
        kept_(kept),
        size_(static_cast<int>(tile.placement.shape[kept])),
        board_(group, slots(page_depth), tile.registers[0], size_ * page_depth, start) {}

  void write(int page) const { board_.write(tile_, page); }

  /// For each register of the sums, the factors at `step` values of k from `k` on, which is a multiple of `step`.
  std::vector<Fields> read(const Placement& sums, Value k, int step) const {
    const Placement all = sums.seen_as(tile_.placement.shape, kept_ == 0 ? Axes{0, -1} : Axes{-1, 1});
    Placement own = all.without_repeats();
    const layout::Span distinct(own.registers);
    const int count = own.register_count();
    for (int bit = 0; 1 << bit < step; ++bit) own.registers.push_back(1U << (first_k_bit() + bit));
    Tile loaded = Tile::zeros(own, tile_.registers[0]);
    board_.read(loaded, 0, {}, kept_ == 0 ? k : k * size_);

    std::vector<Fields> factors(all.register_count());
    for (int number = 0; number < length(factors); ++number) {
      const uint64_t first = *distinct.solve(layout::combination(all.registers, number));
      for (int j = 0; j < step; ++j) factors[number].push_back(loaded.registers[first + j * count][0]);
    }
    return factors;
  }

 private:
  int first_k_bit() const { return layout::first_bit(tile_.placement.shape, 1 - kept_); }

  /// Each page is row-major.
  Vectors slots(int page_depth) const {
    const int k_bits = floor_log2(tile_.placement.shape[1 - kept_]);
    Vectors all(k_bits + floor_log2(size_));
    for (int bit = 0; bit < length(all); ++bit) all[bit] = 1U << bit;
    if (kept_ == 0)
      std::rotate(all.begin() + floor_log2(page_depth), all.end() - (k_bits - floor_log2(page_depth)), all.end());
    return all;
  }

  const Tile& tile_;
  int kept_;
  int size_;
  Board board_;
};

}  // namespace

Tile dot(Group& group, const Tile& a, const Tile& b, Tile sums, int64_t first, int64_t run) {
  ir::Builder& builder = group.builder();
  const int bytes = itemsize(sums.registers[0][0].dtype());
  const int64_t rows = std::max<int64_t>(a.placement.shape[0], 16);
  const int64_t columns = std::max<int64_t>(b.placement.shape[1], 16);
  const auto depth = static_cast<int>(std::min(run, floor_pow2(Group::shared_bytes / ((rows + columns) * bytes))));
  const int step = std::min(depth, 16 / bytes);

  std::vector<ir::Variable> chains;
  chains.reserve(sums.registers.size());
  for (const Fields& sum : sums.registers) chains.emplace_back(sum[0]);
  for (auto page = static_cast<int>(first / depth); page < (first + run) / depth; ++page) {
    const int start = group.reserve(static_cast<int>((rows + columns) * depth * bytes));
    const Factor left(group, a, 0, depth, start);
    const Factor right(group, b, 1, depth, start + static_cast<int>(rows * depth * bytes));
    left.write(page);
    right.write(page);
    builder.barrier();
    builder.for_range(0, builder.constant({int32}, depth), step, [&](Value k) {
      const std::vector<Fields> lefts = left.read(sums.placement, k, step);
      const std::vector<Fields> rights = right.read(sums.placement, k, step);
      for (int number = 0; number < length(chains); ++number) {
        Value sum = chains[number].get();
        for (int j = 0; j < step; ++j) sum = multiply_add(lefts[number][j], rights[number][j], sum);
        chains[number].set(sum);
      }
    });
  }
  for (int number = 0; number < length(chains); ++number) sums.registers[number] = {chains[number].get()};
  return sums;
}

}  // namespace isobit::tile
