#pragma once

#include "math/floats.h"

namespace isobit::math {

/// A double-word number, which is finite and has twice a float's precision: high + low, where high is the nearest
/// float. Without `low`, it is `high` exactly. Arithmetic on it does not keep the sign of a zero.
struct Wide {
  Value high;
  Value low{};
};

/// A constant, in the type of `x`.
Wide wide_constant(const Terms& parts, Value x);

Wide exact_sum(Value a, Value b);
/// A quicker `exact_sum`, where `larger` is zero or no smaller in size than `smaller`.
Wide ordered_sum(Value larger, Value smaller);
Wide exact_product(Value a, Value b);

Wide operator+(Wide a, Wide b);
Wide operator-(Wide a, Wide b);
Wide operator*(Wide a, Wide b);
Wide operator/(Wide a, Wide b);
Wide sqrt(Wide x);

/// The product with a power of two, of either sign.
Wide times_exactly(Wide x, ir::Input factor);
Wide select(Value condition, Wide a, Wide b);

}  // namespace isobit::math
