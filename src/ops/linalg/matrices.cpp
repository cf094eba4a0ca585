#include "ops/linalg/matrices.h"

#include "isobit/elementwise.h"
#include "isobit/linalg.h"
#include "ops/arguments.h"

namespace isobit::ops {

Matrices::Matrices(std::string_view op, const Array& x) : stack(x) {
  require<linalg::LinAlgError>(x.ndim() >= 2, "{}: takes matrices, but an array of shape {} has fewer than two axes",
                               op, x.shape());
  require<TypeError>(!is_half(x.dtype()), "{}: does not take {}; convert the matrices to float32 first", op, x.dtype());
  batch = Shape(x.shape().begin(), x.shape().end() - 2);
  stack = reshape(is_inexact(x.dtype()) ? x : astype(x, default_dtype()),
                  {layout::element_count(batch), x.dim(x.ndim() - 2), x.dim(x.ndim() - 1)});
}

Matrices Matrices::square(std::string_view op, const Array& x) {
  Matrices matrices(op, x);
  require<linalg::LinAlgError>(matrices.rows() == matrices.columns(),
                               "{}: takes square matrices, but the last two axes of shape {} differ", op, x.shape());
  return matrices;
}

Array Matrices::in_batch(const Array& result) const {
  Shape shape = batch;
  shape.insert(shape.end(), result.shape().begin() + 1, result.shape().end());
  return reshape(result, shape);
}

Array part_sizes(const Array& x) { return is_complex(x.dtype()) ? maximum(abs(real(x)), abs(imag(x))) : abs(x); }

}  // namespace isobit::ops
