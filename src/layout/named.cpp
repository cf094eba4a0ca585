#include "base/check.h"
#include "layout/placement.h"

namespace isobit::tile {
namespace {

void check_counts(std::string_view op, std::string_view what, const Shape& counts, const Shape& shape) {
  require(counts.size() == shape.size(), "{}: {} is {}, but needs one count for each axis of {}", op, what, counts,
          shape);
  layout::check_powers_of_two(op, what, counts);
}

layout::Dealer matrix_dealer(std::string_view op, const Shape& shape, const Shape& warps) {
  require(shape.size() == 2, "{}: lays out a matrix, and the shape {} has not two axes", op, shape);
  layout::check_powers_of_two(op, "the shape", shape);
  check_counts(op, "warps", warps, shape);
  return layout::Dealer(shape);
}

Layout tiled_by_warps(layout::Dealer& dealer, const Shape& warps, int warp_size) {
  return to_layout(dealer.threads(1, warps[1]).threads(0, warps[0]).finish(), warp_size);
}

}  // namespace

Layout blocked(const Shape& shape, const Shape& size_per_thread, const Shape& threads_per_warp, const Shape& warps,
               const std::optional<Axes>& order) {
  layout::check_powers_of_two("blocked", "the shape", shape);
  check_counts("blocked", "size_per_thread", size_per_thread, shape);
  check_counts("blocked", "threads_per_warp", threads_per_warp, shape);
  check_counts("blocked", "warps", warps, shape);
  const int64_t warp_size = layout::element_count(threads_per_warp);
  require(warp_size == 32 || warp_size == 64, "blocked: threads_per_warp {} makes a warp of {}; make one of 32 or 64",
          threads_per_warp, warp_size);
  Axes backward = layout::axes_in_order(length(shape));
  std::ranges::reverse(backward);
  const Axes turns = order.value_or(backward);
  require(std::ranges::is_permutation(turns, backward), "blocked: the order {} must list each axis of {} once", turns,
          shape);

  layout::Dealer dealer(shape);
  for (const int64_t axis : turns) dealer.registers(axis, size_per_thread[axis]);
  for (const int64_t axis : turns) dealer.threads(axis, threads_per_warp[axis]);
  for (const int64_t axis : turns) dealer.threads(axis, warps[axis]);
  for (const int64_t axis : turns) dealer.registers(axis, dealer.left(axis));
  return to_layout(dealer.finish(), static_cast<int>(warp_size));
}

Layout mma(const Shape& shape, const Shape& warps) {
  layout::Dealer dealer = matrix_dealer("mma", shape, warps);
  return tiled_by_warps(dealer.registers(1, 2).threads(1, 4).threads(0, 8).registers(0, 2), warps, 32);
}

Layout mfma(const Shape& shape, const Shape& warps, int64_t size) {
  require(size == 16 || size == 32, "mfma: the size of an instruction is 16 or 32, not {}", size);
  layout::Dealer dealer = matrix_dealer("mfma", shape, warps);
  dealer.threads(1, size).registers(0, 4).threads(0, 64 / size).registers(0, size * size / 256);
  return tiled_by_warps(dealer, warps, 64);
}

}  // namespace isobit::tile
