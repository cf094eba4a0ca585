#pragma once

#include <optional>

#include "graph/fusion.h"

// For tiny arrays, fusing, planning and launching cost far more than the arithmetic. So the CPU computes a graph of
// them *directly*: one op after another, each by its formula, with no kernel and nothing to compile.
namespace isobit::graph {

/// A tiny node or view has at most this many elements.
inline constexpr int most_tiny_elements = 64;

/// Whether the calling thread may compute directly on that device. Whoever asks to see or to choose kernels, by an
/// option, a profile or a trace, gets kernels.
bool computes_directly(const runtime::Device& device);

/// Stores pending nodes if they, and all the pending ops that they need, are tiny and have formulas. Otherwise it
/// changes nothing, and returns false. The caller holds the device's lock.
bool evaluate_directly(std::span<Node* const> pending, Keep keep);

// These serve loops over single elements. They never wait for the device's lock, and do nothing if they cannot be
// quick.

/// A view with no axes as a constant, if its element is known.
std::optional<Ref> known_element(const Ref& x);
/// The result of an op as a constant, if it has no axes and its operands are constants.
std::optional<Ref> folded(const math::ElementwiseOp& op, std::span<const Ref> operands, DType dtype);
/// Overwrites a tiny part of a stored node if only `x` refers to that, and returns whether it did. The values have the
/// node's dtype and the place's shape.
bool store_directly(const Ref& x, const layout::View& place, const Ref& values);

}  // namespace isobit::graph
