#pragma once

#include <optional>

#include "block/group.h"

namespace isobit::block {

/// How matrix instructions cover a product's sums where they lie. An instruction's rows and columns need not be
/// neighbours in the tile, since each thread fetches the factors that go with them. So any layout serves in which a
/// warp's low lanes move along one axis, and its high lanes and a few registers along the other.
struct MatrixPlan {
  ir::MatrixShape shape;
  /// An instruction's rows are the tile's columns.
  bool is_transposed = false;
  /// For each instruction, which takes the place of a register: a sum in the row of the thread's `a`, and one in the
  /// column of its `b`.
  Placement of_a{};
  Placement of_b{};
  /// The bits of a register's number that count an instruction's lanes, and those that count the instructions.
  Vectors lane_bits{};
  Vectors block_bits{};

  int register_of(int block, int lane) const {
    return static_cast<int>(layout::combination(block_bits, block) | layout::combination(lane_bits, lane));
  }
};

/// For chains of `depth` links, if an instruction fits.
std::optional<MatrixPlan> plan_matrix_fma(const Placement& sums, DType dtype, int depth);

}  // namespace isobit::block
