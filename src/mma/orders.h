#pragma once

#include <algorithm>

#include "base/dtypes.h"
#include "isobit/ordering.h"

namespace isobit::mma {

/// How a matrix unit adds products of 16-bit floats to a float32 accumulator. docs/products.md defines the step.
/// Wherever a pointer to one is null, it stands for the tree order, whose steps are plain `fma`.
struct Order {
  Ordering ordering;
  std::string_view name;
  /// How many products one step adds.
  int products;
  /// They and the accumulator are truncated this many bits below the largest exponent among them,
  int fraction_bits;
  /// or below this exponent if it is larger.
  int least_exponent;

  /// Defines the step, on operands that are values of `dtype`. software/step.h builds the same in the IR.
  double step(const double* a, const double* b, DType dtype, double accumulator) const;
};

inline constexpr Order hopper{
    .ordering = Ordering::hopper, .name = "hopper", .products = 16, .fraction_bits = 25, .least_exponent = -133};
inline constexpr Order ampere{
    .ordering = Ordering::ampere, .name = "ampere", .products = 8, .fraction_bits = 24, .least_exponent = -132};
inline constexpr std::array orders{&hopper, &ampere};

/// Null unless the ordering is that of a matrix unit.
constexpr const Order* find_order(Ordering ordering) {
  const auto* found = std::ranges::find(orders, ordering, &Order::ordering);
  return found != orders.end() ? *found : nullptr;
}

/// The order that a user has asked of a matmul of `dtype`. Refuses one that it cannot have.
const Order* checked_order(std::string_view op, Ordering ordering, DType dtype);

/// In a step, subnormal numbers count as having this exponent.
constexpr int least_normal_exponent(DType dtype) { return 1 - exponent_bias(dtype); }
/// And zero counts as having this one, which is far below all others.
inline constexpr int exponent_of_zero = -1000;

}  // namespace isobit::mma
