#pragma once

#include <array>
#include <span>

#include "graph/fusion.h"

namespace isobit::graph {

/// The nodes that are not stored, with their checks. The caller holds the device's lock.
SmallVector<Node*> pending_among(std::span<Node* const> targets);

/// Launches what it takes to store the nodes, which are on one device. After an error, each node is either stored or
/// still pending, and can be evaluated again.
void evaluate(std::span<Node* const> targets, Keep keep = Keep::reused);
inline void evaluate(const Ref& ref) { evaluate(std::array{ref.node.get()}); }

/// Where the elements of an evaluated, non-empty view lie.
struct Storage {
  std::shared_ptr<runtime::Buffer> buffer;
  /// Where the element whose indices are all 0 starts, in bytes.
  int64_t offset;
};
Storage storage_of(const Ref& ref);

/// Waits for the one element of a view, whose bytes are those of a T. Unlike a user's read, it raises no deferred
/// error.
template <class T>
T read(const Ref& ref) {
  const Storage storage = storage_of(ref);
  ref.node->checks.require_passed();
  T element{};
  ref.node->device.download(std::as_writable_bytes(std::span(&element, 1)), *storage.buffer, storage.offset);
  return element;
}

}  // namespace isobit::graph
