#pragma once

#include <optional>
#include <string_view>

#include "isobit/layout.h"
#include "layout/gf2.h"
#include "layout/view.h"

namespace isobit::layout {

/// Refuses sizes that are not powers of two, or more than 2^30 elements.
void check_powers_of_two(std::string_view op, std::string_view what, const Shape& sizes);

/// The row-major position of a coordinate. `unravel` is its inverse.
Vector pack(const Shape& shape, const Shape& coordinate);
/// Where an axis's bits start in a position.
int first_bit(const Shape& shape, int axis);
/// The bits of a position that belong to an axis.
Vector axis_bits(const Shape& shape, int axis);

/// A tile's layout, in the form that lowering computes with: vectors are positions, and lanes and warps are threads.
struct Placement {
  Shape shape;
  Vectors registers{};
  Vectors threads{};

  int register_count() const { return 1 << length(registers); }
  int thread_count() const { return 1 << length(threads); }
  bool holds_everything() const;
  /// Whether each bit of the position comes from a single bit of the register's or the thread's number.
  bool is_plain() const;

  /// The placement of a tile of shape `other`, whose axis `a` follows this one's axis `axes[a]`, or stays 0 where that
  /// is -1. Registers that then hold the same element all remain.
  Placement seen_as(const Shape& other, const Axes& axes) const;
  /// The same placement, with only one register for each element that a thread holds.
  Placement without_repeats() const { return {shape, independent(registers), threads}; }
  /// The placement after an axis has been reduced to size 1.
  Placement reduced(int axis) const;

  bool operator==(const Placement&) const = default;
};

/// The layout's inputs must be the register, the lane and the warp.
Placement to_placement(const tile::Layout& layout);
tile::Layout to_layout(const Placement& placement, int warp_size);

/// Makes a placement by handing out each axis's bits, from the lowest. Threads beyond an axis's size hold copies.
class Dealer {
 public:
  explicit Dealer(const Shape& shape) : placement_{shape}, dealt_(shape.size(), 1) {}

  Dealer& registers(int axis, int64_t count);
  Dealer& threads(int axis, int64_t count);
  /// Deals out the registers and threads of one row, as the map says.
  Dealer& row(int axis, const tile::TileMap& map);
  /// How many times the axis is larger than what has been dealt of it.
  int64_t left(int axis) const { return placement_.shape[axis] / dealt_[axis]; }
  /// Registers take what remains, from the last axis.
  Placement finish();

 private:
  Vector next(int axis);

  Placement placement_;
  Shape dealt_;
};

/// The default placement. Each thread has 16 bytes along the last axis, and neighbouring threads lie side by side.
Placement usual_placement(const Shape& shape, int item_bytes, int threads, int warp_size);

/// The placement of `extract_slice`'s result: `named`, or else the source's without the registers that reach outside.
/// Unless each thread already holds its part of the slice, it throws a ValueError that names the broken rule.
Placement slice_placement(const Placement& source, const Shape& offsets, const Shape& shape,
                          const std::optional<Placement>& named);

/// For each register of the slice, the source's registers that it comes from. There is more than one only where the
/// offset carries into bits that a swizzle mixes with the thread's.
std::vector<std::vector<int>> slice_sources(const Placement& source, const Shape& offsets, const Placement& slice);

/// Expresses the same vectors as positions in another shape, which has the same rank and is large enough for them.
Placement within(const Placement& placement, const Shape& shape);

/// The placement of `count` tiles side by side along an axis. Each tile's registers follow those of the one before.
Placement concat_placement(const Placement& part, int axis, int count);

}  // namespace isobit::layout
