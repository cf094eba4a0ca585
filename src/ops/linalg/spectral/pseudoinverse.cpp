#include <cmath>

#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/linalg.h"
#include "isobit/products.h"
#include "isobit/reduction.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"
#include "ops/linalg/matrices.h"
#include "ops/linalg/spectral/steps.h"

namespace isobit {
namespace {

/// The operand in the dtype that it is decomposed in.
Array checked_matrices(std::string_view op, const Array& x, bool hermitian) {
  const ops::Matrices a = hermitian ? ops::Matrices::square(op, x) : ops::Matrices(op, x);
  return a.in_batch(a.stack);
}

Array adjoint_of(const Array& x) { return matrix_transpose(is_complex(x.dtype()) ? conj(x) : x); }

/// Shrinks the matrices whose greatest singular value might overflow, beside which all others would count as zero.
class Shrinking {
 public:
  explicit Shrinking(const Array& x) : is_huge_(has_huge_parts(x)) {}

  /// These take an array with a matrix, or a row, for each of the batch.
  Array matrices(const Array& x) const { return where(expand_dims(is_huge_, {-2, -1}), x * factor, x); }
  Array rows(const Array& x) const { return where(expand_dims(is_huge_, {-1}), x * factor, x); }
  Array grown_rows(const Array& x) const { return where(expand_dims(is_huge_, {-1}), x / factor, x); }

 private:
  static constexpr double factor = 0x1p-40;

  static Array has_huge_parts(const Array& x) {
    const double limit = std::ldexp(factor, exponent_bias(part_dtype(x.dtype())));
    return any(ops::part_sizes(x) > limit, {-2, -1});
  }

  Array is_huge_;
};

/// A tolerance for each row of values.
Array tolerance_for(std::string_view op, const Operand& given, const Array& values) {
  const auto* array = std::get_if<Array>(&given);
  require<TypeError>(!is_complex(ops::dtype_alone(given)), "{}: a tolerance is real, not {}", op,
                     ops::dtype_alone(given));
  if (array == nullptr) return full({1}, std::get<Scalar>(given), {values.dtype(), values.device()});
  ops::check_same_device(op, array->device(), values.device());
  ops::broadcast_together(op, array->shape(), Shape(values.shape().begin(), values.shape().end() - 1));
  return expand_dims(astype(*array, values.dtype()), {-1});
}

/// Which of the singular values or eigenvalues of the shrunk `x` count as zero. NaN does not.
Array are_negligible(std::string_view op, const Array& x, const Shrinking& shrink, const Array& values,
                     const linalg::RankOptions& options) {
  const Array sizes = abs(values);
  const Array atol = tolerance_for(op, options.atol.value_or(0), values);
  const double usual = ops::spectral::epsilon_of(x.dtype()) * static_cast<double>(std::max(x.dim(-2), x.dim(-1)));
  const Array rtol =
      options.rtol ? tolerance_for(op, *options.rtol, values) : where(atol > 0, 0, tolerance_for(op, usual, values));
  const Array greatest = values.dim(-1) > 0 ? max(sizes, -1, {.keepdims = true}) : sizes;
  return sizes <= maximum(maximum(shrink.rows(atol), rtol * greatest), 0);
}

/// Divides each row by its value, or makes it zeros.
Array divide_rows(const Array& x, const Array& values, const Array& is_negligible) {
  return where(expand_dims(is_negligible, {-1}), 0, x / expand_dims(values, {-1}));
}

}  // namespace

Array linalg::matrix_rank(const Array& x, const RankOptions& options) {
  const ops::OneCall whole;
  const Array a = checked_matrices("matrix_rank", x, options.hermitian);
  const Shrinking shrink(options.hermitian ? tril(a) : a);
  const Array values = options.hermitian ? eigvalsh(shrink.matrices(a)) : svdvals(shrink.matrices(a));
  return whole.finish(count_nonzero(!(are_negligible("matrix_rank", a, shrink, values, options) | isnan(values)), -1));
}

Array linalg::pinv(const Array& x, const RankOptions& options) {
  const ops::OneCall whole;
  const Array a = checked_matrices("pinv", x, options.hermitian);
  const Shrinking shrink(options.hermitian ? tril(a) : a);
  const auto invert = [&](const Array& left, const Array& values, const Array& right) {
    const Array is_negligible = are_negligible("pinv", a, shrink, values, options);
    return whole.finish(shrink.matrices(matmul(right, divide_rows(adjoint_of(left), values, is_negligible))));
  };
  if (options.hermitian) {
    const auto [values, vectors] = eigh(shrink.matrices(a));
    return invert(vectors, values, vectors);
  }
  const auto [u, s, vh] = svd(shrink.matrices(a), false);
  return invert(u, s, adjoint_of(vh));
}

linalg::Lstsq linalg::lstsq(const Array& a, const Array& b, const std::optional<Operand>& rtol) {
  constexpr std::string_view op = "lstsq";
  const ops::OneCall whole;
  const bool is_vector = b.ndim() == 1;
  const std::vector<Array> both = ops::promoted(
      op, {checked_matrices(op, a, false), checked_matrices(op, is_vector ? expand_dims(b, {1}) : b, false)});
  const Array& matrices = both[0];
  const Array& sides = both[1];
  const auto batch = [](const Array& x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  require<LinAlgError>(matrices.dim(-2) == sides.dim(-2),
                       "{}: the matrices of shape {} and the right-hand side of shape {} differ in their rows", op,
                       a.shape(), b.shape());
  ops::broadcast_together(op, batch(matrices), batch(sides));

  const Shrinking shrink(matrices);
  const auto [u, s, vh] = svd(shrink.matrices(matrices), false);
  RankOptions options;
  if (rtol) {
    const Array given = squeeze(tolerance_for(op, *rtol, s), {-1});
    options.rtol = where(given < 0, ops::spectral::epsilon_of(s.dtype()) / 2, given);
  }
  const Array is_negligible = are_negligible(op, matrices, shrink, s, options);
  const Array solution =
      matmul(adjoint_of(vh), divide_rows(matmul(adjoint_of(u), shrink.matrices(sides)), s, is_negligible));
  const Array errors = sides - matmul(matrices, solution);
  const Array residuals =
      sum(is_complex(errors.dtype()) ? square(real(errors)) + square(imag(errors)) : square(errors), -2);
  return {whole.finish(is_vector ? squeeze(solution, {-1}) : solution), whole.finish(residuals),
          whole.finish(count_nonzero(!(is_negligible | isnan(s)), -1)), whole.finish(shrink.grown_rows(s))};
}

}  // namespace isobit
