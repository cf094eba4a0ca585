#pragma once

#include "block/chains.h"
#include "ops/attention/problem.h"
#include "ops/kernel_builder.h"

// All of attention's arithmetic but its products, for one score or one row at a time. The kernels differ only in where
// they keep these values, so they have the same bits.
namespace isobit::ops::attention {

using block::Fields;

/// Kernels take this many columns at a time, and the one-pass formula moves its maximum as often.
inline constexpr int block_columns = 64;

/// A run of keys is a chain of its own.
constexpr int run_length(block::MatmulOrder order) { return order.unit != nullptr ? 1024 : block::matmul_run; }

/// What a row knows of its weights so far.
struct Totals {
  /// No score is above it.
  Value top;
  /// The sum of the weights as the product took them, and that before they were rounded. They differ only in one pass.
  Value divisor;
  Value sum;
};

struct FormulaArguments {
  block::MatmulOrder order;
  bool has_softcap;
  bool has_dropout;
  Argument scale;
  /// A score is `outer` times the product, or times tanh(`inner` · product).
  Argument inner;
  Argument outer;
  /// Dropout keeps the weights whose word is above `last_dropped`, and multiplies them by `kept_factor`.
  Argument last_dropped;
  Argument kept_factor;

  static FormulaArguments pass(runtime::Launch& launch, const Settings& settings, DType dtype);
};

class Formula {
 public:
  Formula(KernelBuilder& builder, const FormulaArguments& arguments);

  const block::MatmulOrder order;
  /// That of the sums.
  const DType dtype;
  const bool has_dropout;

  bool is_one_pass() const { return order.unit != nullptr; }
  /// Gives what a second product takes of a weight, in the dtype of the sums.
  Value rounded(Value x) const { return is_one_pass() ? math::cast(math::cast(x, order.dtype), dtype) : x; }
  struct Score {
    /// In one pass it is in base 2.
    Value value;
    /// The derivative of soft-capping, if there is any.
    Value slope{};
  };
  /// The backward pass gives the log-sum-exp, which one pass takes off at once.
  Score score(Value product, Value lse = {}) const;
  Value biased(Value score, Value bias) const;
  /// Gives 0 in place of `x` where dropout drops the key in this slot.
  Value unless_dropped(Value x, Value seed, Value slot) const;

  /// The weight in the tree order. There a score that a row sees counts as at least the least finite number.
  static Value tree_weight(Value score, Value top);

  // The forward pass in one pass.

  Totals no_totals(int lanes) const;
  /// The top after a block with this greatest score.
  static Value raised(Value top, Value greatest_score);
  /// What makes weights below one top into weights below a higher one.
  static Value shrinkage(Value from, Value to);
  Value weight(Value score, Value top) const;
  /// The same in fewer steps, unless the top is huge. Such a one is first subtracted from the score, and counts as 0.
  Value modest_weight(Value score, Value top) const;
  static Value is_huge(Value top);
  /// Joins a run to all before it. The two factors do the same for the sums of values, in `joined`.
  struct Join {
    Totals totals;
    Value left_factor;
    Value right_factor;

    Value joined(Value left, Value right) const { return fma(left, left_factor, right * right_factor); }
  };
  static Join join(const Totals& left, const Totals& right);

  /// How a row ends. In the tree order, its top already covers the sink.
  struct Ending {
    Value normalizer;
    Value lse;
  };
  Ending end(Totals totals, Value sink) const;
  Value result(Value weighted, Value normalizer) const;

  // The backward pass.

  struct Gradient {
    /// The pair's probability, or 0 if it is dropped.
    Value weight;
    Value of_score;
    /// That of the product of the query and the key, but for the scale.
    Value of_product;
  };
  /// `incoming` is the product of the result's gradient and the value. `numbers` are the query's log-sum-exp, which in
  /// one pass is in base 2, its delta, and its seed if there is dropout.
  Gradient gradient(const Score& score, Value incoming, const Fields& numbers, Value slot) const;
  /// These finish the chain of a query's or a key's gradient, and that of a value's.
  Value scaled_gradient(Value sum) const { return finished(sum, scale_); }
  Value value_gradient(Value sum) const { return finished(sum, kept_factor_); }

 private:
  Value finished(Value sum, Value factor) const;
  int headroom() const;

  Value scale_;
  Value inner_;
  Value outer_;
  Value last_dropped_;
  Value kept_factor_;
};

}  // namespace isobit::ops::attention
