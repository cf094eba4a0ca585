#include "block/tile_scan.h"

#include <numeric>
#include <utility>

namespace isobit::block {
namespace {

/// The totals of the two halves of the block that each register's element lies in.
struct Halves {
  std::vector<Fields> left;
  std::vector<Fields> right;
};

/// The levels are the axis's bits, from the lowest. At each, the right half of a block takes in the left half's total.
/// In a plain placement, the other half's total is in another register, another lane or another warp.
class Scanner {
 public:
  Scanner(Group& group, Tile tile, int axis, const Combine& combine)
      : group_(group), prefixes_(tile), totals_(std::move(tile)), axis_(axis), combine_(combine) {}

  Tile run() {
    const Placement& placement = prefixes_.placement;
    const Vector levels = layout::axis_bits(placement.shape, axis_);
    const Vector lowest = levels & -levels;
    // For each register of the prefixes, the one that holds the total of its block.
    std::vector<int> blocks(placement.register_count());
    std::iota(blocks.begin(), blocks.end(), 0);
    for (Vector level = lowest; (level & levels) != 0; level *= 2) {
      const int in_registers = bit_of(totals_.placement.registers, lowest);
      if (in_registers >= 0) {
        for (int& block : blocks) block = without_bit(block, in_registers);
      }
      const int in_threads = bit_of(placement.threads, level);
      const Halves halves = in_registers >= 0            ? split_registers(totals_, in_registers)
                            : group_.is_lane(in_threads) ? trade_lanes(in_threads)
                                                         : trade_warps(in_threads);
      for (int number = 0; number < length(blocks); ++number) {
        Fields& own = prefixes_.registers[number];
        if (in_threads >= 0) {
          own = choose(is_upper(in_threads), combine_(halves.left[blocks[number]], own), own);
        } else if ((layout::combination(placement.registers, number) & level) != 0) {
          own = combine_(halves.left[blocks[number]], own);
        }
      }
      merge(halves, lowest);
    }
    return prefixes_;
  }

 private:
  static int bit_of(const Vectors& vectors, Vector vector) {
    const auto found = std::ranges::find(vectors, vector);
    return found == vectors.end() ? -1 : static_cast<int>(found - vectors.begin());
  }
  static int without_bit(int number, int bit) { return (number >> (bit + 1) << bit) | (number & ((1 << bit) - 1)); }

  static Halves split_registers(const Tile& tile, int bit) {
    Halves halves;
    for (int number = 0; number < length(tile.registers); ++number)
      ((number >> bit & 1) == 0 ? halves.left : halves.right).push_back(tile.registers[number]);
    return halves;
  }

  Value is_upper(int bit) const { return (group_.builder().thread_id(int32) & (1 << bit)) != 0; }

  Halves trade_lanes(int bit) const {
    Halves halves;
    for (const Fields& own : totals_.registers) {
      const Fields other = exchanged(own, 1 << bit);
      halves.left.push_back(choose(is_upper(bit), other, own));
      halves.right.push_back(choose(is_upper(bit), own, other));
    }
    return halves;
  }

  Halves trade_warps(int bit) const {
    Placement both = totals_.placement;
    both.registers.push_back(std::exchange(both.threads[bit], 0));
    return split_registers(convert_layout(group_, totals_, both), length(both.registers) - 1);
  }

  /// The totals become those of the blocks, so their axis halves.
  void merge(const Halves& halves, Vector lowest) {
    Placement& placement = totals_.placement;
    totals_.registers.resize(halves.left.size());
    std::ranges::transform(halves.left, halves.right, totals_.registers.begin(), combine_);
    std::erase(placement.registers, lowest);
    placement.shape[axis_] /= 2;
    for (Vectors* vectors : {&placement.registers, &placement.threads}) {
      for (Vector& vector : *vectors) vector = vector > lowest ? vector / 2 : vector % lowest;
    }
  }

  Group& group_;
  Tile prefixes_;
  Tile totals_;
  int axis_;
  const Combine& combine_;
};

}  // namespace

Tile scan(Group& group, const Tile& tile, int axis, const Combine& combine) {
  const Placement& given = tile.placement;
  Placement plain = given.without_repeats();
  if (!plain.is_plain()) plain = layout::usual_placement(given.shape, 4, given.thread_count(), 32);
  return convert_layout(group, Scanner(group, convert_layout(group, tile, plain), axis, combine).run(), given);
}

void extend_prefixes(ir::Builder& builder, const Scratch& block, const Combine& combine, int64_t size, int64_t half,
                     int64_t inner, int lanes) {
  const int64_t span = half * inner;
  const int width = static_cast<int>(std::min<int64_t>(lanes, inner > 1 ? inner : span));
  builder.for_range(0, builder.constant({int64}, size / 2), width, [&](Value done) {
    const Value at = done + (done & -span) + span;
    const Fields left = block.load((at & -span) - inner + (at & (inner - 1)), inner > 1 ? width : 1);
    block.store(at, combine(splat(left, width), block.load(at, width)));
  });
}

}  // namespace isobit::block
