#pragma once

#include <optional>
#include <vector>

#include "isobit/array.h"

// These pick elements out by position. docs/indexing.md has the rules.
namespace isobit {

/// An array of integers, on a device or on the host.
using Indices = std::variant<Array, HostIndices>;

/// Gives `x[:, ..., indices]` along one axis. `axis` is required if `x` has more than one.
Array take(const Array& x, const Indices& indices, std::optional<std::int64_t> axis = {});
/// Along `axis`, each place takes the element that `indices` names there. The other axes broadcast.
Array take_along_axis(const Array& x, const Indices& indices, std::int64_t axis = -1);

/// For each axis, the int64 indices of the elements that are not zero, in row-major order. Waits for their number.
std::vector<Array> nonzero(const Array& x);

/// How often each of 0, 1, ... max(x) occurs in `x`, or the sum of its `weights`, added in order. Waits for max(x).
Array bincount(const Array& x, const std::optional<Array>& weights = {}, std::int64_t minlength = 0);

}  // namespace isobit
