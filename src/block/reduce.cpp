#include <utility>

#include "block/tile.h"

namespace isobit::block {
namespace {

int place_of(const Vectors& vectors, Vector vector) {
  const auto found = std::ranges::find(vectors, vector);
  return found == vectors.end() ? -1 : static_cast<int>(found - vectors.begin());
}

/// The tree's levels are the axis's bits, from the lowest. In a plain placement each belongs to a register bit, a lane
/// bit or a warp bit, and is folded there. The tile's axis halves at each level.
class Reducer {
 public:
  Reducer(Group& group, Tile tile, int axis, const Combine& combine, Holders holders, OrderSensitivity order)
      : group_(group), tile_(std::move(tile)), axis_(axis), combine_(combine), holders_(holders), order_(order) {}

  Tile run() {
    while (tile_.placement.shape[axis_] > 1) {
      const Vector level = order_.shows ? lowest_level() : nearest_level();
      const int in_registers = place_of(tile_.placement.registers, level);
      const int in_threads = place_of(tile_.placement.threads, level);
      if (in_registers >= 0) {
        fold_registers(in_registers, combine_);
      } else if (group_.is_lane(in_threads)) {
        fold_lanes(in_threads);
      } else {
        gather();
        continue;
      }
      remove(level);
    }
    return tile_;
  }

 private:
  Vector levels() const { return layout::axis_bits(tile_.placement.shape, axis_); }
  Vector lowest_level() const { return levels() & -levels(); }
  Vector nearest_level() const {
    const Vectors all = layout::joined(tile_.placement.registers, tile_.placement.threads);
    return *std::ranges::find_if(all, [&](Vector vector) { return (vector & levels()) != 0; });
  }

  void fold_registers(int bit, const Combine& pair) {
    std::vector<Fields> halved;
    for (int number = 0; number < length(tile_.registers); ++number) {
      if ((number >> bit & 1) == 0) halved.push_back(pair(tile_.registers[number], tile_.registers[number | 1 << bit]));
    }
    tile_.registers = std::move(halved);
    tile_.placement.registers.erase(tile_.placement.registers.begin() + bit);
  }

  /// Partners trade halves of their registers where they can, which halves the exchanges at this level and later.
  void fold_lanes(int bit) {
    Placement& placement = tile_.placement;
    const Value is_upper = (group_.builder().thread_id(int32) & (1 << bit)) != 0;
    const auto meet = [&](const Fields& own, const Fields& given) {
      const Fields other = exchanged(given, 1 << bit);
      return order_.commutes ? combine_(own, other)
                             : combine_(choose(is_upper, other, own), choose(is_upper, own, other));
    };
    const auto may_move = [&](Vector vector) { return holders_ == Holders::first || (vector & levels()) != 0; };
    const auto traded = std::ranges::find_if(placement.registers, may_move);
    if (traded == placement.registers.end()) {
      placement.threads[bit] = 0;
      for (Fields& own : tile_.registers) own = meet(own, own);
      return;
    }
    placement.threads[bit] = *traded;
    fold_registers(static_cast<int>(traded - placement.registers.begin()), [&](const Fields& even, const Fields& odd) {
      return meet(choose(is_upper, odd, even), choose(is_upper, even, odd));
    });
  }

  /// Brings the next levels into registers, and those after them onto the lowest threads that hold nothing else.
  void gather() {
    constexpr int most_levels = 4;
    constexpr int most_register_bits = 7;
    Placement to = tile_.placement;
    std::erase_if(to.registers, [&](Vector vector) { return (vector & levels()) != 0; });
    for (Vector& vector : to.threads) vector &= ~levels();
    const int wanted = std::clamp(most_register_bits - length(to.registers), 1, most_levels);
    int moved = 0;
    for (Vector level = lowest_level(); (level & levels()) != 0; level *= 2) {
      const int idle = place_of(to.threads, 0);
      (moved++ < wanted || idle < 0 ? to.registers.emplace_back() : to.threads[idle]) = level;
    }
    tile_ = convert_layout(group_, tile_, to, holders_);
  }

  /// Takes a bit that nobody holds out of the positions.
  void remove(Vector level) {
    Placement& placement = tile_.placement;
    placement.shape[axis_] /= 2;
    for (Vectors* vectors : {&placement.registers, &placement.threads}) {
      for (Vector& vector : *vectors) vector = vector > level ? vector / 2 : vector;
    }
  }

  Group& group_;
  Tile tile_;
  int axis_;
  const Combine& combine_;
  Holders holders_;
  OrderSensitivity order_;
};

}  // namespace

Tile reduce(Group& group, Tile tile, int axis, const Combine& combine, Holders holders, OrderSensitivity order) {
  const Placement given = tile.placement;
  Placement plain = given.without_repeats();
  if (!plain.is_plain()) plain = layout::usual_placement(given.shape, 4, given.thread_count(), 32);
  tile = Reducer(group, convert_layout(group, tile, plain), axis, combine, holders, order).run();
  return holders == Holders::all ? convert_layout(group, tile, given.reduced(axis)) : tile;
}

}  // namespace isobit::block
