#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "ir/builder.h"

namespace isobit::math {

using ir::Value;

/// How an op's dtypes follow from its operands'.
enum class Rule : std::uint8_t {
  arithmetic,   // the common dtype; 16-bit floats compute in float32, and bool in uint8
  to_float,     // likewise, but bool and integers become float32
  compare,      // bool, from operands of the common dtype
  logical,      // bool, from operands cast to bool
  keep_bits,    // the common dtype, never widened
  choose,       // like keep_bits, after a first operand that is a condition
  reinterpret,  // the same bits as another dtype
};

/// Which dtypes an op computes in.
enum class Domain : std::uint8_t { all, no_bool, no_float64 };

/// One row of the op table. Recording, lowering, naming and the bindings all read it.
struct ElementwiseOp {
  const char* name;
  Rule rule;
  Domain domain;
  std::variant<Value (*)(Value), Value (*)(Value, Value), Value (*)(Value, Value, Value)> build;
  /// Roughly, in instructions. It bounds the size of fused kernels.
  int cost;
  const char* summary;

  int arity() const { return static_cast<int>(build.index()) + 1; }
};

std::span<const ElementwiseOp> elementwise_ops();
const ElementwiseOp& find_op(std::string_view name);

// Their result dtype is the caller's choice, so they stand outside the table.
extern const ElementwiseOp astype_op;
extern const ElementwiseOp view_op;
extern const ElementwiseOp copy_op;

/// Builds `op`, rounded to `result`.
Value apply(const ElementwiseOp& op, std::span<const Value> operands, DType result);

/// An associative, commutative combination. Combining the total with the identity finishes it: a sum loses its -0,
/// and a lone NaN becomes canonical.
struct Reduction {
  const char* name;
  Value (*combine)(Value, Value);
  uint64_t (*identity_bits)(DType);
  /// Whether floats round, so that the order of the elements shows.
  bool rounds;
};

extern const Reduction sum_reduction;
extern const Reduction max_reduction;

}  // namespace isobit::math
