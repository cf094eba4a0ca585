#pragma once

#include "math/real/wide.h"

// Takes the nearest multiple of π/2 out of an angle that is not negative.
namespace isobit::math {

struct Angle {
  /// It lies within a little more than π/4 of zero.
  Wide rest;
  /// The multiple of π/2 that was taken out, in the low two bits.
  Value quadrant;
};

/// Whether `x` is too large for the short reductions, or is NaN.
Value needs_long_reduction(Value x);

/// The rest has no low part.
Angle reduce_quickly(Value x);
Angle reduce_short(Value x);
/// For any finite x that needs it.
Angle reduce_long(Value x);

}  // namespace isobit::math
