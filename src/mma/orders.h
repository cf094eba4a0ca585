#pragma once

#include <string_view>

namespace isobit::mma {

/// How a matrix unit adds products of 16-bit floats to a float32 accumulator. docs/products.md defines the step.
struct Order {
  std::string_view name;
  /// How many products one step adds.
  int products;
  /// They and the accumulator are truncated this many bits below the largest exponent among them,
  int fraction_bits;
  /// or below this exponent if it is larger.
  int least_exponent;
};

inline constexpr Order hopper{.name = "hopper", .products = 16, .fraction_bits = 25, .least_exponent = -133};

}  // namespace isobit::mma
