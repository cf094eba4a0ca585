#pragma once

// Some work, such as a sort, is no fusion of terms and takes launches of its own. An Op describes it. Its results are
// pending like any others, so by the time that they are needed, an array that it updates may have no other holder.

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <typeinfo>
#include <vector>

#include "base/key.h"
#include "graph/record.h"
#include "runtime/launch.h"

namespace isobit::graph {

using Tensors = std::span<const runtime::Tensor>;

/// What an Op computes. It is made from a struct that has the attributes as its fields, and whose call operator adds
/// the launches that compute the results from stored operands.
struct OpAttributes {
  OpAttributes() = default;
  template <class Attributes>
  OpAttributes(Attributes own) {
    if constexpr (std::is_aggregate_v<Attributes>) append_key(key, &typeid(Attributes), own);
    plan = std::move(own);
  }

  std::function<void(runtime::Plan&, Tensors operands, Tensors results)> plan;
  /// Ops with equal keys and equal tensors share a plan. A lambda has no key.
  std::string key;
};

struct Op {
  /// Every result is row-major, from the start of its buffer.
  struct Result {
    Shape shape;
    DType dtype;
    /// If it is not -1, the result starts with the elements of this operand. It gets the operand's own buffer if
    /// nothing else could see that change, and otherwise a copy.
    int updates = -1;
  };

  std::string name;
  std::vector<Result> results;
  OpAttributes attributes{};
  /// The last operands are not stored, but computed straight into these places of the first result.
  std::vector<layout::View> places{};
  /// The plan copies what it does not change, if its result has another slot than the operand that it updates.
  bool can_update_apart = false;
};

/// One use of an Op. The node of its first result that has elements holds this, and the operands. The nodes of the
/// other results have that node as their one operand.
struct Call {
  Op op;
  std::vector<std::weak_ptr<Node>> results{};

  /// The node that holds this.
  std::weak_ptr<Node> first() const { return *std::ranges::find(results, false, &std::weak_ptr<Node>::expired); }
};

/// Makes the op's pending results. Unless they are given checks, they have those of the operands.
std::vector<Ref> record(Op op, std::vector<Ref> operands, runtime::Device& device, std::optional<Checks> checks = {});
/// The same, for an op that has one result and at least one operand.
inline Ref record_one(Op op, std::vector<Ref> operands, std::optional<Checks> checks = {}) {
  runtime::Device& device = operands[0].node->device;
  return std::move(record(std::move(op), std::move(operands), device, std::move(checks))[0]);
}

/// Launches the op at once, and updates operands in their own buffers whoever holds them. After an error they may be
/// half written. The caller holds the device's lock, as for all below.
std::vector<Ref> run_in_place(const Op& op, std::span<const Ref> operands, runtime::Device& device);

/// Runs the Ops that the nodes need, and what those need.
void run_ops(std::span<Node* const> targets);

/// Stores those of the nodes that are joins with calls, which need no other Op. Returns whether there were any.
bool store_joins(std::span<Node* const> nodes);

/// Evaluates the results of a whole program, which one thread has recorded. Each result shares kernels with the work
/// that was recorded beside it, between two Ops, and so frees its operands as early as the program would.
void evaluate_in_order(std::span<Node* const> targets);

/// Plans the launches of a pending call, as they would be now. It keeps no array alive.
runtime::Planner planner_of(const Node& node);

struct Write {
  /// Some elements of a stored node, which no values may depend on.
  Ref place;
  Ref values;
};

/// A node that computes the values into their place when it is evaluated.
Ref writer_of(const Write& write);
/// Computes the values straight into their places, which are on one device.
void write(std::span<const Write> writes);
inline void write(const Ref& place, const Ref& values) { write(std::array{Write{place, values}}); }

}  // namespace isobit::graph
