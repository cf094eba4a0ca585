#pragma once

#include "block/tile.h"

namespace isobit::block {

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

}  // namespace isobit::block
