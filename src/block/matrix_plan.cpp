#include "block/matrix_plan.h"

namespace isobit::block {
namespace {

constexpr int warp_bits = floor_log2(ir::MatrixShape::warp_size);

std::optional<MatrixPlan> fit(const Placement& sums, ir::MatrixShape shape, int row_axis) {
  const auto moves_along = [&](int axis) {
    return [own = layout::axis_bits(sums.shape, axis)](Vector vector) { return vector != 0 && (vector & ~own) == 0; };
  };
  const int side_bits = floor_log2(shape.side());
  const Vectors columns(sums.threads.begin(), sums.threads.begin() + side_bits);
  const Vectors high_lanes(sums.threads.begin() + side_bits, sums.threads.begin() + warp_bits);
  if (!std::ranges::all_of(columns, moves_along(1 - row_axis)) ||
      !std::ranges::all_of(high_lanes, moves_along(row_axis)))
    return std::nullopt;

  MatrixPlan plan{shape, row_axis == 1};
  Vectors rows;
  Vectors blocks;
  for (int bit = 0; bit < length(sums.registers); ++bit) {
    const bool is_lane = 1 << length(rows) < shape.type.lanes && moves_along(row_axis)(sums.registers[bit]);
    (is_lane ? rows : blocks).push_back(sums.registers[bit]);
    (is_lane ? plan.lane_bits : plan.block_bits).push_back(1U << bit);
  }
  if (1 << length(rows) < shape.type.lanes) return std::nullopt;
  rows.insert(rows.begin() + floor_log2(shape.run()), high_lanes.begin(), high_lanes.end());

  // Among the factors, the high lanes count k instead.
  const auto of_factor = [&](Vectors threads) {
    threads.resize(warp_bits, 0);
    threads.insert(threads.end(), sums.threads.begin() + warp_bits, sums.threads.end());
    return Placement{sums.shape, blocks, threads};
  };
  plan.of_a = of_factor(rows);
  plan.of_b = of_factor(columns);
  return plan;
}

}  // namespace

std::optional<MatrixPlan> plan_matrix_fma(const Placement& sums, DType dtype, int depth) {
  for (const int lanes : {16, 4}) {
    const ir::MatrixShape shape{{dtype, lanes}};
    if (!shape.exists() || depth < shape.depth() || length(sums.threads) < warp_bits) continue;
    for (const int row_axis : {0, 1}) {
      if (std::optional<MatrixPlan> plan = fit(sums, shape, row_axis)) return plan;
    }
  }
  return std::nullopt;
}

}  // namespace isobit::block
