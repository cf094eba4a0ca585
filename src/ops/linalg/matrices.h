#pragma once

#include <string_view>

#include "isobit/array.h"

namespace isobit::ops {

/// The checked operand of a function of linear algebra, with its batch as one axis.
struct Matrices {
  /// Integers and bool become the default float. 16-bit floats are refused. Errors name `op`.
  Matrices(std::string_view op, const Array& x);
  /// The same, for a function that takes only square matrices.
  static Matrices square(std::string_view op, const Array& x);

  int64_t count() const { return stack.dim(0); }
  int64_t rows() const { return stack.dim(1); }
  int64_t columns() const { return stack.dim(2); }
  /// Gives a result, whose first axis counts the matrices, the operand's batch axes again.
  Array in_batch(const Array& result) const;

  /// Its shape is (count, rows, columns).
  Array stack;
  Shape batch;
};

/// For each element, the greater magnitude of its real and imaginary parts.
Array part_sizes(const Array& x);

}  // namespace isobit::ops
