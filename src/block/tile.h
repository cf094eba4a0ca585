#pragma once

#include "block/chains.h"
#include "block/group.h"

// Tiles on a GPU, which lie in the registers of a group's threads. Every thread must reach each of these ops.
namespace isobit::block {

struct Tile {
  Placement placement;
  /// Scalars.
  std::vector<Fields> registers{};

  static Tile zeros(Placement placement, const Fields& model);
};

/// Where several threads hold one element, which of them get a result.
enum class Holders : std::uint8_t { all, first };

/// Moves registers alone if each thread already has its elements, and otherwise goes through shared memory.
Tile convert_layout(Group& group, const Tile& tile, const Placement& to, Holders holders = Holders::all);

/// Picks registers; see layout::slice_placement.
Tile extract_slice(const Group& group, const Tile& tile, const Shape& offsets, const Placement& slice);

/// How much of the tree a combination can see.
struct Order {
  /// If not, any order may be taken.
  bool shows = true;
  bool commutes = true;
};

/// The tree over an axis, which gets size 1. For all holders the result has `placement.reduced(axis)`; for the first,
/// whichever placement comes cheapest.
Tile reduce(Group& group, Tile tile, int axis, const Combine& combine, Holders holders, Order order = {});

/// `accumulators + a @ b`, with one of the instructions if any fits the accumulators where they lie.
Tile dot(Group& group, mma::Set instructions, const Tile& a, const Tile& b, Tile accumulators, const DotRange& range);

}  // namespace isobit::block
