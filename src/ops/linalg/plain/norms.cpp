#include <cmath>

#include "isobit/elementwise.h"
#include "isobit/linalg.h"
#include "ops/linalg/matrices.h"
#include "ops/reduce/reducing.h"

namespace isobit::linalg {
namespace {

/// The greatest power of 2 that is not above `x`, kept to where it and its reciprocal are normal numbers.
Array binade_of(const Array& x) {
  const DType dtype = x.dtype();
  const double bound = std::ldexp(1.0, exponent_bias(dtype) - 1);
  return clip((x.view(bits_dtype(dtype)) & infinity_bits(dtype)).view(dtype), 1 / bound, bound);
}

/// A power of 2 scales exactly, so this has the plain formula's bits wherever that stays in range.
Array scaled_two_norm(const ops::AxisReducer& reducer, const Array& x) {
  const bool has_parts = is_complex(x.dtype());
  const Array sizes = ops::part_sizes(x);
  const Array unit = binade_of(reducer.keeping_axes().reduce({math::max_reduction, {sizes.impl()}}, 0));
  const auto squared = [factor = reciprocal(unit)](const Array& part) { return square(part * factor); };
  const Array root = sqrt(reducer.sum(has_parts ? squared(real(x)) + squared(imag(x)) : squared(x)));
  return root * reshape(unit, root.shape());
}

/// The leading term is made exactly 1, since a high power of even 2 would overflow.
Array scaled_power_norm(const ops::AxisReducer& reducer, const Array& sizes, double ord) {
  const math::Reduction& extreme = ord > 0 ? math::max_reduction : math::min_reduction;
  const Array leading = reducer.keeping_axes().reduce({extreme, {sizes.impl()}}, 0);
  const Array unit = where(isfinite(leading) & (leading > 0), leading, 1);
  const Array root = pow(reducer.sum(pow(sizes / unit, ord)), 1 / ord);
  return root * reshape(unit, root.shape());
}

/// Checks what `matrix_norm` takes, and gives the elements in the dtype that it computes in.
Array matrix_norm_elements(const Array& x) {
  require<LinAlgError>(x.ndim() >= 2, "matrix_norm: the shape {} has fewer than two axes; use vector_norm", x.shape());
  return ops::accumulated(x, ops::inexact_dtype("matrix_norm", x, {}));
}

Array as_matrix_norm_of(const Array& x, const Array& norms, bool keepdims) {
  return astype(keepdims ? expand_dims(norms, {-2, -1}) : norms, part_dtype(ops::inexact_dtype("matrix_norm", x, {})));
}

}  // namespace

Array vector_norm(const Array& x, const ReducedAxes& axes, const VectorNormOptions& options) {
  const double ord = options.ord;
  // These powers keep a number in range.
  if (!std::isfinite(ord) || std::abs(ord) <= 1)
    return isobit::vector_norm(x, axes, {.keepdims = options.keepdims, .ord = ord});
  const ops::OneCall whole;
  const DType dtype = ops::inexact_dtype("vector_norm", x, {});
  const ops::AxisReducer reducer("vector_norm", x, axes, {.keepdims = options.keepdims}, dtype);
  const Array elements = ops::accumulated(x, dtype);
  const Array norms = ord == 2 ? scaled_two_norm(reducer, elements) : scaled_power_norm(reducer, abs(elements), ord);
  return whole.finish(astype(norms, part_dtype(dtype)));
}

Array matrix_norm(const Array& x, MatrixNorm kind, bool keepdims) {
  const ops::OneCall whole;
  const Array elements = matrix_norm_elements(x);
  const Array norms =
      kind == MatrixNorm::nuclear ? sum(svdvals(elements), -1) : linalg::vector_norm(elements, {-2, -1});
  return whole.finish(as_matrix_norm_of(x, norms, keepdims));
}

Array matrix_norm(const Array& x, double ord, bool keepdims) {
  const ops::OneCall whole;
  const double size = std::abs(ord);
  require(size == 1 || size == 2 || std::isinf(size),
          "matrix_norm: there is no norm of order {}; use 1, 2, inf, their negatives, or the Frobenius or nuclear norm",
          ord);
  const Array elements = matrix_norm_elements(x);
  const Array candidates = size == 2 ? svdvals(elements) : sum(abs(elements), size == 1 ? -2 : -1);
  require(ord > 0 || candidates.dim(-1) > 0, "matrix_norm: the order {} takes a least value, and the shape {} has none",
          ord, x.shape());
  const Array norms = isobit::vector_norm(candidates, -1, {.ord = std::copysign(HUGE_VAL, ord)});
  return whole.finish(as_matrix_norm_of(x, norms, keepdims));
}

}  // namespace isobit::linalg
