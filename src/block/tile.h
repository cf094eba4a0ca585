#pragma once

#include "block/chains.h"
#include "block/group.h"

// Tiles on a GPU, which lie in the registers of a group's threads. Every thread must reach each of these ops.
namespace isobit::block {

struct Tile {
  Placement placement;
  /// The element in each register, as scalars.
  std::vector<Fields> registers{};

  static Tile zeros(Placement placement, const Fields& model);
};

/// Where several threads hold one element, which of them get a result.
enum class Holders : std::uint8_t { all, first };

/// Moves registers alone if each thread already has its elements, and otherwise goes through shared memory.
Tile convert_layout(Group& group, const Tile& tile, const Placement& to, Holders holders = Holders::all);

/// Picks registers; see layout::slice_placement.
Tile extract_slice(const Group& group, const Tile& tile, const Shape& offsets, const Placement& slice);

/// Says how far the result of a reduction depends on the order of its elements.
struct OrderSensitivity {
  /// The order can change the bits. Otherwise any order may be taken.
  bool shows = true;
  bool commutes = true;
};

/// The tree over an axis, which gets size 1. For all holders the result has `placement.reduced(axis)`; for the first,
/// whichever placement comes cheapest.
Tile reduce(Group& group, Tile tile, int axis, const Combine& combine, Holders holders, OrderSensitivity order = {});

/// Gives each register the element of `tile` at the row-major position that `positions` holds there.
Tile take(Group& group, const Tile& tile, const Tile& positions);

/// `accumulators + a @ b`, with one of the instructions if any fits the accumulators where they lie.
Tile dot(Group& group, mma::Set instructions, const Tile& a, const Tile& b, Tile accumulators, const DotRange& range);

/// A tile's elements in shared memory, each at a slot that is linear in its position. A tile that does not fit is shown
/// a page at a time: the slot's high bits are the page's number.
class Staging {
 public:
  /// `slots[b]` is the slot of position 2^b. The elements have the dtypes of `model`, and take the bytes from `start`.
  Staging(const Group& group, Vectors slots, const Fields& model, int page_size, int start);

  static int element_bytes(const Fields& model);

  void write(const Tile& tile, int page) const;
  /// Fills those registers whose elements are on the page, in the threads where `guard` holds.
  void read(Tile& tile, int page, Value guard = {}) const;
  /// The element at a slot of the page.
  Fields at(Value slot) const;

 private:
  /// Registers that one access moves.
  struct Run {
    std::vector<int> registers;
    Value slot;
    /// Absent if the run is on the page in every thread.
    Value is_on_page;
  };

  std::vector<Run> runs(const Placement& placement, int page) const;
  ir::Address address(int field, Value slot, Value guard) const;

  const Group& group_;
  Vectors slots_;
  std::vector<DType> dtypes_;
  std::vector<int> starts_;
  int page_size_;
};

/// Shows a tile in row-major order, and calls `visit(page, position of its first element, its size)` for each page.
void for_each_page(Group& group, const Tile& tile, const std::function<void(const Staging&, int, int)>& visit);

}  // namespace isobit::block
