#pragma once

#include <optional>
#include <variant>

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

/// The element at a position of the node, as a picked constant. Null if that is not known yet.
std::shared_ptr<Node> known_element(const Node& node, int64_t position);
/// The bits of that element, if a read of it would have nothing to wait for or to raise.
std::optional<uint64_t> readable_element(const Node& node, int64_t position);
/// The result of an op on one element of each node, as a constant. Null unless they are all constants.
std::shared_ptr<Node> folded(const math::ElementwiseOp& op, std::span<const Node* const> operands, DType dtype);
/// Overwrites one element of a stored node if nothing else refers to that, and returns whether it did. The value is the
/// bits of a real number, or else a constant; either has the node's dtype.
bool store_element(const std::shared_ptr<Node>& node, int64_t position, std::variant<uint64_t, const Node*> value);
/// Overwrites a tiny part of a stored node if only `x` refers to that, and returns whether it did. The values have the
/// node's dtype and the place's shape.
bool store_directly(const Ref& x, const layout::View& place, const Ref& values);

}  // namespace isobit::graph
