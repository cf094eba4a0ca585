#pragma once

#include "math/number.h"
#include "math/reductions.h"

// Leaf maps for kernels that are not made of fused ops.
namespace isobit::math {

/// The product that elements of this dtype take in the tree order.
const Reduction& product_for(DType dtype);
/// The leaf map of a sum, an extreme or any of the products, for a run of up to 2^23 elements.
Fields leaf_of(const Reduction& reduction, const Number& element);

}  // namespace isobit::math
