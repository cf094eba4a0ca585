#pragma once

#include <span>

#include "graph/fusion.h"

namespace isobit::graph {

/// Launches what it takes to store the nodes, which are on one device. After an error, each node is either stored or
/// still pending, and can be evaluated again.
void evaluate(std::span<Node* const> targets, Keep keep = Keep::reused);

/// Where the elements of an evaluated, non-empty view lie.
struct Storage {
  std::shared_ptr<runtime::Buffer> buffer;
  /// Of the element whose indices are all 0, in bytes.
  int64_t offset;
};
Storage storage_of(const Ref& ref);

}  // namespace isobit::graph
