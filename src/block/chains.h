#pragma once

#include <utility>

#include "block/fields.h"
#include "mma/orders.h"

// The orders of a matmul, for a block of accumulators in one thread. docs/products.md defines them.
namespace isobit::block {

/// In the tree order, each run of this many values of k is a chain of its own.
inline constexpr int matmul_run = 256;

struct MatmulOrder {
  /// The dtype of the operands, before they were widened.
  DType dtype;
  /// Null for the tree order.
  const mma::Order* unit;

  /// Integers wrap, so any order gives their bits.
  bool has_runs() const { return unit == nullptr && is_float(dtype); }
};

/// What a dot of tiles adds to each accumulator: one chain over `count` values of k from `first` on.
struct DotRange {
  MatmulOrder order;
  int64_t first;
  int64_t count;

  /// A matrix unit's order adds +0 at the end, which changes nothing for a chain that goes on.
  Value finish(Value accumulator) const { return order.unit != nullptr ? accumulator + 0 : accumulator; }
};

/// For one k, the two operands of each accumulator. Either may be a scalar beside a vector.
using OperandPairs = std::vector<std::pair<Value, Value>>;
/// Accumulator i · right.size() + j takes left[i] and right[j].
OperandPairs outer(const Fields& left, const Fields& right);

/// Where a block's operands come from.
struct Feed {
  /// The values of k that it is best asked for at once. Otherwise it is asked for one.
  int step;
  std::function<std::vector<OperandPairs>(Value k, int count)> fetch;
};

/// Carries the chains on over k in [first, last). In a matrix unit's order, `first` starts a step.
void extend_chains(MatmulOrder order, const FieldsVariable& accumulators, Value first, Value last, const Feed& feed);

/// The tree over runs, for many accumulators that take turns. Like a binary counter, each has a subtree for each set
/// bit of the number of runs so far.
class RunPartials {
 public:
  /// For `width` accumulators of up to 2^levels runs each. With no levels, the runs are parts of one chain.
  RunPartials(ir::Builder& builder, DType dtype, int width, int levels, bool is_dynamic = false);

  /// What a run's chains start from. Their vectors lie end to end from `place`.
  Fields start(Value run, Value place, const Fields& zeros) const;
  /// Lets the first run have any number, as if all before it were zeros.
  void clear(int lanes) const;
  void push(Value run, Value runs, Value place, const Fields& accumulators) const;
  /// The whole sum, once the last run has been pushed.
  Value total(Value place, int lanes) const;

 private:
  Fields load(Value place, const Fields& model, Value guard = {}) const;

  ir::Builder& builder_;
  int width_;
  int levels_;
  int memory_;
};

/// The finished accumulators for `depth` values of k, of which there are up to 2^levels runs.
Fields sum_products(MatmulOrder order, const Fields& zeros, Value depth, int levels, const Feed& feed);

}  // namespace isobit::block
