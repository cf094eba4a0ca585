#pragma once

#include <optional>

#include "ops/indexing/selection.h"

namespace isobit::ops {

/// Takes a few elements along an axis of a pending elementwise result, by taking them from its operands and applying
/// the ops to those alone. `shape` is that of what is taken. It gives nothing where storing `x` would cost no more.
std::optional<Array> gather_from_operands(const Array& x, int axis, const Shape& shape, const IndexArrays& arrays);

}  // namespace isobit::ops
