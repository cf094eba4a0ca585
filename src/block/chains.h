#pragma once

#include <utility>

#include "block/fields.h"
#include "mma/orders.h"

// The orders of a matrix product, for a block of sums in one thread. docs/products.md defines them.
namespace isobit::block {

/// In the tree order, each run of this many values of k is a chain of its own.
inline constexpr int product_run = 256;

struct ProductOrder {
  /// Of the operands, before they were widened.
  DType dtype;
  /// Null for the tree order.
  const mma::Order* unit;

  /// Integers wrap, so any order gives their bits.
  bool has_runs() const { return unit == nullptr && is_float(dtype); }
};

/// For one k, the two factors of each sum. Either may be a scalar beside a vector.
using Factors = std::vector<std::pair<Value, Value>>;
/// Sum i · right.size() + j takes left[i] and right[j].
Factors outer(const Fields& left, const Fields& right);

/// Where a block's factors come from.
struct Feed {
  /// The values of k that it is best asked for at once. Otherwise it is asked for one.
  int step;
  std::function<std::vector<Factors>(Value k, int count)> fetch;
};

/// Carries the chains on over k in [first, last). In the `hopper` order, `first` starts a group.
void extend_chains(ProductOrder order, const FieldsVariable& sums, Value first, Value last, const Feed& feed);

/// The tree over runs, for many sums that take turns. Like a binary counter, each has a subtree for each set bit of
/// the number of runs so far.
class RunTotals {
 public:
  /// For `width` sums of up to 2^levels runs each. With no levels, the runs are parts of one chain.
  RunTotals(ir::Builder& builder, DType dtype, int width, int levels, bool is_dynamic = false);

  /// What a run's chains start from. Their vectors lie end to end from `place`.
  Fields start(Value run, Value place, const Fields& zeros) const;
  void push(Value run, Value runs, Value place, const Fields& sums) const;
  /// Once the last run has been pushed.
  Value total(Value place, int lanes) const;

 private:
  Fields load(Value place, const Fields& model, Value guard = {}) const;

  ir::Builder& builder_;
  int width_;
  int levels_;
  int memory_;
};

/// The whole sums over `depth` values of k, of which there are up to 2^levels runs.
Fields sum_products(ProductOrder order, const Fields& zeros, Value depth, int levels, const Feed& feed);

}  // namespace isobit::block
