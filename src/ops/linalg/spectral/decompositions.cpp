#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/linalg.h"
#include "isobit/reduction.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"
#include "ops/linalg/matrices.h"
#include "ops/linalg/products.h"
#include "ops/linalg/spectral/steps.h"

namespace isobit {
namespace ops::spectral {
namespace {

/// Whether there are singular vectors, and whether the left ones are as many as the rows.
enum class WantedVectors : std::uint8_t { none, reduced, full };

Decomposition decomposition_in(Tensors results) {
  return {results[0], results.size() > 1 ? results[1] : Tensor(), results.size() > 2 ? results[2] : Tensor()};
}

struct DecomposeByJacobi {
  Spectrum spectrum;
  bool conjugates;

  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    plan_jacobi(plan, spectrum, operands[0], decomposition_in(results), conjugates);
  }
};

struct DecomposeByBand {
  Spectrum spectrum;

  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    const Decomposition to = decomposition_in(results);
    const int64_t size = to.values.view.shape[2];
    const Band band = plan_band(plan, operands[0], to.right.exists());
    plan_divide_and_conquer(plan, spectrum, band.elements, to);
    if (to.right.exists()) plan_apply_reflectors(plan, band.right, submatrix(to.right, {1, size}, {0, size}));
    if (to.left.exists()) plan_apply_reflectors(plan, band.left, to.left);
  }
};

/// The values as (count, 1, size), and then perhaps the right vectors and the left ones.
using Factors = std::vector<Array>;

Factors record_factors(Spectrum spectrum, graph::OpAttributes attributes, const Array& x, WantedVectors wanted) {
  const int64_t count = x.dim(0);
  const int64_t rows = x.dim(-2);
  const int64_t columns = x.dim(-1);
  graph::Op op{spectrum == Spectrum::eigenvalues ? "eigh" : "svd",
               {{{count, 1, columns}, part_dtype(x.dtype())}},
               std::move(attributes)};
  if (wanted != WantedVectors::none) op.results.push_back({{count, columns, columns}, x.dtype()});
  if (wanted != WantedVectors::none && spectrum == Spectrum::singular_values)
    op.results.push_back({{count, rows, wanted == WantedVectors::full ? rows : columns}, x.dtype()});
  Factors factors;
  for (const graph::Ref& result : graph::record(std::move(op), {x.impl()}, x.device().impl()))
    factors.emplace_back(result);
  return factors;
}

Array conjugated(const Array& x) { return is_complex(x.dtype()) ? conj(x) : x; }

/// Matrices whose greatest parts are near 1, as `unit_scale` makes them. One that was not finite is zeros.
class ScaledMatrices {
 public:
  explicit ScaledMatrices(const Array& x) : ScaledMatrices(x, max(part_sizes(x), {1, 2}, {.keepdims = true})) {}

  /// Turns the factors of the scaled matrices into those of the given ones.
  Factors restore(Factors factors) const {
    factors[0] = factors[0] / scale_;
    for (Array& factor : factors)
      factor = where(is_finite_, factor + 0,
                     is_complex(factor.dtype()) ? Scalar(std::complex<double>(NAN, NAN)) : Scalar(NAN));
    return factors;
  }
  const Array& matrices() const { return matrices_; }

 private:
  ScaledMatrices(const Array& x, const Array& largest)
      : is_finite_(isfinite(largest)), scale_(unit_scales(largest)), matrices_(where(is_finite_, x * scale_, 0)) {}

  static Array unit_scales(const Array& largest) {
    const DType dtype = largest.dtype();
    const int top = 2 * exponent_bias(dtype);
    const Array exponents = bitwise_right_shift(largest.view(bits_dtype(dtype)), fraction_bits(dtype));
    return bitwise_left_shift(top - minimum(exponents, top - 1), fraction_bits(dtype)).view(dtype);
  }

  Array is_finite_;
  Array scale_;
  Array matrices_;
};

/// Makes the first element of greatest magnitude in each right vector real and positive.
Factors in_standard_phase(Factors factors) {
  if (factors.size() == 1) return factors;
  const Array right = factors[1];
  const bool has_phases = is_complex(right.dtype());
  const auto magnitude = [&](const Array& x) { return has_phases ? square(real(x)) + square(imag(x)) : abs(x); };
  const Array rows = expand_dims(arange(right.dim(1), {int64, right.device()}), {1});
  const Array leaders =
      sum(where(rows == argmax(magnitude(right), 1, {.keepdims = true}), right, 0), 1, {.keepdims = true});
  for (Array& vectors : std::span(factors).subspan(1))
    vectors = has_phases ? vectors * conj(leaders) * rsqrt(magnitude(leaders)) : vectors * sign(leaders);
  return factors;
}

/// The matrices that have this lower triangle, but for the imaginary parts of the diagonal.
Array hermitian_from(const Array& x) {
  const Array columns = arange(x.dim(2), {int64, x.device()});
  const Array rows = expand_dims(columns, {1});
  const Array mirrored = where(rows >= columns, x, conjugated(matrix_transpose(x)));
  return is_complex(x.dtype()) ? where(rows == columns, real(x), mirrored) : mirrored;
}

Factors eigen_factors(const Array& x, bool upper, WantedVectors wanted) {
  constexpr Spectrum spectrum = Spectrum::eigenvalues;
  // The transpose of a Hermitian matrix has the conjugate vectors.
  const Array lower = upper ? matrix_transpose(x) : x;
  if (x.dim(1) <= longest_jacobi_side(x.dtype()))
    return record_factors(spectrum, DecomposeByJacobi{spectrum, upper}, lower, wanted);
  const ScaledMatrices scaled(hermitian_from(upper ? conjugated(lower) : lower));
  return scaled.restore(in_standard_phase(
      record_factors(spectrum, DecomposeByBand{spectrum}, expand_dims(scaled.matrices(), {1}), wanted)));
}

/// Of matrices that are not wide. The right vectors are conjugated.
Factors singular_factors(const Array& x, WantedVectors wanted) {
  constexpr Spectrum spectrum = Spectrum::singular_values;
  const int64_t rows = x.dim(1);
  const int64_t columns = x.dim(2);
  if (rows <= longest_jacobi_side(x.dtype()))
    return record_factors(spectrum, DecomposeByJacobi{spectrum, true}, x, wanted);
  const ScaledMatrices scaled(x);
  const Array& a = scaled.matrices();
  if (rows == columns) {
    Factors factors = in_standard_phase(
        record_factors(spectrum, DecomposeByBand{spectrum}, stack({conjugated(matrix_transpose(a)), a}, 1), wanted));
    if (wanted != WantedVectors::none) factors[1] = conjugated(factors[1]);
    return scaled.restore(std::move(factors));
  }
  if (wanted == WantedVectors::none) return scaled.restore(singular_factors(linalg::qr_triangle(a), wanted));
  const linalg::PackedReflectors q = linalg::packed_qr(a);
  const std::vector<Index> corner{Slice{}, Slice{.stop = columns}, Slice{.stop = columns}};
  Factors factors = singular_factors(triu(q.packed[corner]), wanted);
  const int64_t kept = wanted == WantedVectors::full ? rows : columns;
  const Array identity = broadcast_to(eye(rows, kept, 0, {x.dtype(), x.device()}), {x.dim(0), rows, kept});
  factors[2] = linalg::apply_reflectors(q, identity.at(corner).set(factors[2]), false);
  return scaled.restore(std::move(factors));
}

Array identities(const Matrices& a, int64_t rows, int64_t columns) {
  return a.in_batch(
      broadcast_to(eye(rows, columns, 0, {a.stack.dtype(), a.stack.device()}), {a.count(), rows, columns}));
}

/// A wide matrix has the factors of its transpose, with the sides exchanged.
Array not_wide(const Matrices& a) { return a.rows() < a.columns() ? matrix_transpose(a.stack) : a.stack; }

Array values_in_batch(const Matrices& a, const Factors& factors) { return a.in_batch(squeeze(factors[0], {1})); }

Array no_values(const Matrices& a) {
  return a.in_batch(
      zeros({a.count(), std::min(a.rows(), a.columns())}, {part_dtype(a.stack.dtype()), a.stack.device()}));
}

}  // namespace
}  // namespace ops::spectral

namespace spectral = ops::spectral;

linalg::Eigh linalg::eigh(const Array& x, bool upper) {
  const ops::OneCall whole;
  const auto a = ops::Matrices::square("eigh", x);
  if (x.size() == 0) return {spectral::no_values(a), spectral::identities(a, a.rows(), a.rows())};
  const spectral::Factors factors = spectral::eigen_factors(a.stack, upper, spectral::WantedVectors::full);
  return {whole.finish(spectral::values_in_batch(a, factors)), whole.finish(a.in_batch(factors[1]))};
}

Array linalg::eigvalsh(const Array& x, bool upper) {
  const ops::OneCall whole;
  const auto a = ops::Matrices::square("eigvalsh", x);
  if (x.size() == 0) return spectral::no_values(a);
  return whole.finish(
      spectral::values_in_batch(a, spectral::eigen_factors(a.stack, upper, spectral::WantedVectors::none)));
}

linalg::Svd linalg::svd(const Array& x, bool full_matrices) {
  const ops::OneCall whole;
  const ops::Matrices a("svd", x);
  const int64_t shorter = std::min(a.rows(), a.columns());
  const int64_t left = full_matrices ? a.rows() : shorter;
  const int64_t right = full_matrices ? a.columns() : shorter;
  ops::check_shape("svd", {a.count(), std::max(left, right), std::max(left, right)});
  if (x.size() == 0)
    return {spectral::identities(a, a.rows(), left), spectral::no_values(a),
            spectral::identities(a, right, a.columns())};
  const spectral::Factors factors = spectral::singular_factors(
      spectral::not_wide(a), full_matrices ? spectral::WantedVectors::full : spectral::WantedVectors::reduced);
  const bool is_wide = a.rows() < a.columns();
  return {whole.finish(a.in_batch(factors[is_wide ? 1 : 2])), whole.finish(spectral::values_in_batch(a, factors)),
          whole.finish(a.in_batch(matrix_transpose(factors[is_wide ? 2 : 1])))};
}

Array linalg::svdvals(const Array& x) {
  const ops::OneCall whole;
  const ops::Matrices a("svdvals", x);
  if (x.size() == 0) return spectral::no_values(a);
  return whole.finish(
      spectral::values_in_batch(a, spectral::singular_factors(spectral::not_wide(a), spectral::WantedVectors::none)));
}

}  // namespace isobit
