#pragma once

#include "graph/node.h"

// A node is pinned if no array holds it, and pending ops still do. Evaluating those ops frees it.
namespace isobit::graph {

/// A summary is a result that is at most this fraction of its operand, such as the mean that a loop keeps of each step.
inline constexpr int summary_share = 16;
/// Smaller operands are not worth watching.
inline constexpr int64_t least_watched_bytes = 1024;

/// Remembers an operand of a new op, in case the op comes to pin it.
void watch(const std::shared_ptr<Node>& operand, const Node& op);

/// Evaluates the summaries that pin more than a few nodes between them. What fails stays pending.
void evaluate_old_summaries(runtime::Device& device);

/// Evaluates the pending results that pin more memory than they would take, and returns whether there were any. The
/// caller holds the device's lock.
bool free_pinned_memory(runtime::Device& device);

/// Marks a thread as being in the middle of an evaluation. Meanwhile the two functions above do nothing on it.
class Evaluating : Immovable {
 public:
  Evaluating();
  ~Evaluating();
};

}  // namespace isobit::graph
