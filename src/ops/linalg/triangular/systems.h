#pragma once

#include "ops/linalg/matrices.h"

namespace isobit::ops::triangular {

/// Square matrices, each with all its right-hand sides. Those that share a matrix by broadcasting become further
/// columns for it, so that it is neither copied nor factored twice.
class Systems {
 public:
  /// The dtypes promote. Errors name `op`.
  Systems(std::string_view op, const Array& a, const Array& b);

  /// Gives solutions in the shape of `sides` the shape that the caller expects.
  Array as_given(const Array& solutions) const;

  Matrices matrices;
  /// Its shape is (count, rows, columns).
  Array sides;

 private:
  bool is_vector_;
  /// The order into which the broadcast axes of `b` were put, and their sizes in that order.
  Axes order_;
  Shape ordered_shape_;
};

}  // namespace isobit::ops::triangular
