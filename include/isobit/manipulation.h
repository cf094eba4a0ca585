#pragma once

#include <optional>
#include <vector>

#include "isobit/array.h"

// Views: none of these computes or copies anything, but for a reshape that no strides can express.
namespace isobit {

/// One size may be -1. With `copy` false, a reshape that needs a copy is a ValueError; with true, the result is
/// row-major in a buffer of its own.
Array reshape(const Array& x, const Shape& shape, std::optional<bool> copy = {});
Array permute_dims(const Array& x, const Axes& axes);
/// Swaps the last two axes.
Array matrix_transpose(const Array& x);
/// Reverses the axes.
Array transpose(const Array& x);
Array broadcast_to(const Array& x, const Shape& shape);
std::vector<Array> broadcast_arrays(const std::vector<Array>& arrays);
/// Inserts axes of size 1 at these places in the result.
Array expand_dims(const Array& x, const Axes& axes);
/// Removes these axes, which must have size 1.
Array squeeze(const Array& x, const Axes& axes);

}  // namespace isobit
