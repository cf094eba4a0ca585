#pragma once

#include "isobit/array.h"

// Results whose size depends on a mask. Each waits for the number of true elements.
namespace isobit::ops {

/// The row-major positions of the true elements.
Array true_positions(const Array& mask);
/// The elements of `x` where a mask of its shape is true.
Array masked(const Array& x, const Array& mask);

/// The index along each axis of row-major positions.
std::vector<Array> unravel(const Array& positions, const Shape& shape);

}  // namespace isobit::ops
