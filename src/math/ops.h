#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "math/number.h"

namespace isobit::math {

/// How an op's dtypes follow from the common dtype of its operands.
struct Rule {
  enum class Operands : std::uint8_t {
    common,
    inexact,  // bool and integers become the default float
    boolean,
  };
  enum class Result : std::uint8_t {
    same,
    real,  // the dtype of a complex operand's parts
    boolean,
  };

  Operands operands = Operands::common;
  Result result = Result::same;
  /// If set, the op computes 16-bit floats in float32 and bool in uint8. Otherwise it works on their bits.
  bool computes = false;
  /// The first operand is cast to bool, and has no say in the common dtype.
  bool has_condition = false;
};

/// Which real dtypes an op takes.
enum class Domain : std::uint8_t { all, no_bool, no_float, integers };

template <class T>
using Builders = std::variant<std::monostate, T (*)(T), T (*)(T, T), T (*)(T, T, T)>;

/// One row of the op table. Recording, lowering, naming and the bindings all read it.
struct ElementwiseOp {
  const char* name;
  Rule rule;
  Domain domain;
  Builders<Value> build;
  /// It is empty if the op takes no complex numbers.
  Builders<Number> build_complex;
  /// The rough number of instructions for a real number. It bounds the size of fused kernels.
  int cost;
  /// The docstring. It is null for an op that is reached only through a function of its own.
  const char* summary = nullptr;

  int arity() const { return static_cast<int>(std::max(build.index(), build_complex.index())); }
  bool takes(DType dtype) const;
  int cost_in(DType dtype) const;
};

std::span<const ElementwiseOp> elementwise_ops();
const ElementwiseOp& find_op(std::string_view name);

// The caller chooses the result dtype of these, so they are not in the table.
extern const ElementwiseOp astype_op;
extern const ElementwiseOp view_op;
extern const ElementwiseOp copy_op;
/// Makes a complex number from two real parts.
extern const ElementwiseOp complex_op;

/// Builds `op`, rounded to `result`.
Number apply(const ElementwiseOp& op, std::span<const Number> operands, DType result);

}  // namespace isobit::math
