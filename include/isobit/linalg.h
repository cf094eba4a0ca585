#pragma once

#include <cstdint>
#include <optional>

#include "isobit/array.h"
#include "isobit/linalg_error.h"
#include "isobit/manipulation.h"
#include "isobit/products.h"

// Linear algebra on the last two axes. The axes before them are a batch, in which each matrix has the bits that it has
// alone. docs/linalg.md defines every result.
namespace isobit::linalg {

// Triangular factors, and the solvers that use them. A right-hand side `b` is a vector if it has one axis, and
// otherwise matrices, whose batch broadcasts with that of the other operand. LinAlgError is thrown when the result is
// read.

/// The lower triangular L with L Lᴴ = x, from the lower triangle of `x`. With `upper`, it is Lᴴ, from the upper one.
Array cholesky(const Array& x, bool upper = false);
/// Solves x r = b for r, where `factor` is `cholesky(x, upper)`.
Array cholesky_solve(const Array& factor, const Array& b, bool upper = false);

struct LuFactors {
  /// U, and below it L without its diagonal of ones.
  Array lu;
  /// Row i was exchanged with row `pivots[i]`, for each i in turn. They are int32, and count from 0.
  Array pivots;
};
/// Gaussian elimination with row exchanges, of matrices of any shape. A singular one is no error here.
LuFactors lu_factor(const Array& x);
/// Solves x r = b for r, or with `adjoint` xᴴ r = b, where `factors` is `lu_factor(x)`.
Array lu_solve(const LuFactors& factors, const Array& b, bool adjoint = false);

/// The part of a matrix that is read.
struct Triangle {
  bool upper = false;
  /// The diagonal is not read, and counts as ones.
  bool unit_diagonal = false;
};
Array solve_triangular(const Array& a, const Array& b, Triangle triangle);

Array solve(const Array& a, const Array& b);
Array inv(const Array& x);
Array det(const Array& x);

struct SignAndLog {
  /// It has magnitude 1, or is 0 for a singular matrix.
  Array sign;
  Array logabsdet;
};
SignAndLog slogdet(const Array& x);

// Orthogonal factors, and the eigenvalues of general matrices.

struct QrFactors {
  Array q;
  Array r;
};
/// x = q r, where q has orthonormal columns and r is upper triangular. With `complete`, q is square.
QrFactors qr(const Array& x, bool complete = false);
/// The r of `qr(x)`, in half the time.
Array qr_triangle(const Array& x);

/// A product Q of Householder reflectors I - tau v vᴴ, as LAPACK stores it.
struct PackedReflectors {
  /// Column j has the elements of v that follow its leading 1, below the diagonal.
  Array packed;
  Array taus;
};
/// The reflectors of `qr(x)`, with r on and above the diagonal.
PackedReflectors packed_qr(const Array& x);
/// As many columns of Q as `packed` has.
Array householder_product(const PackedReflectors& reflectors);
/// Q c, or with `is_adjoint` Qᴴ c.
Array apply_reflectors(const PackedReflectors& reflectors, const Array& c, bool is_adjoint = false);

struct Eigenpairs {
  Array eigenvalues;
  /// Each column has a norm of 1, and its largest element is real and positive.
  Array eigenvectors;
};
/// The results are complex. The eigenvalues ascend by their real parts, and then by the size of their imaginary parts.
Eigenpairs eig(const Array& x);
Array eigvals(const Array& x);

// Eigenvalues and singular values. A matrix that is not finite gives NaN.

struct Eigh {
  /// They are real, in ascending order.
  Array eigenvalues;
  /// The columns. In each, the first element of greatest magnitude is real and positive.
  Array eigenvectors;
};
/// Of Hermitian matrices, of which only the lower triangle is read, or else the upper one.
Eigh eigh(const Array& x, bool upper = false);
Array eigvalsh(const Array& x, bool upper = false);

struct Svd {
  Array u;
  /// They are real, in descending order.
  Array s;
  Array vh;
};
/// x = U diag(s) Vᴴ. U and V are square, or without `full_matrices` have a column for each singular value.
Svd svd(const Array& x, bool full_matrices = true);
Array svdvals(const Array& x);

/// A singular value counts as zero unless it is above `atol`, and above `rtol` times the greatest. Both broadcast with
/// the batch.
struct RankOptions {
  /// By default, it is the dtype's epsilon times the longer side, or 0 where `atol` is positive.
  std::optional<Operand> rtol{};
  std::optional<Operand> atol{};
  /// Only the lower triangle is read, and `eigh` does the work.
  bool hermitian = false;
};
Array matrix_rank(const Array& x, const RankOptions& options = {});
Array pinv(const Array& x, const RankOptions& options = {});

struct Lstsq {
  Array solution;
  /// For each right-hand side, the sum of |b - a · solution|².
  Array residuals;
  Array rank;
  Array singular_values;
};
/// Of the solutions with the least residual, the one of least norm. `b` is as for `solve`, and `rtol` as above.
Lstsq lstsq(const Array& a, const Array& b, const std::optional<Operand>& rtol = {});

// Norms, powers and parts of matrices. These take integers and 16-bit floats too.

using isobit::matmul;
using isobit::matrix_transpose;
using isobit::tensordot;
using isobit::vecdot;

/// A view. A positive `offset` is above the main diagonal.
Array diagonal(const Array& x, std::int64_t offset = 0);
/// The `sum` of the diagonal.
Array trace(const Array& x, std::int64_t offset = 0, std::optional<DType> dtype = {});
/// Of two vectors.
Array outer(const Array& a, const Array& b);
/// Of vectors of 3 elements along an axis, which counts in each operand. The others broadcast.
Array cross(const Array& a, const Array& b, std::int64_t axis = -1);
/// By repeated squaring. A negative power is a power of `inv(x)`.
Array matrix_power(const Array& x, std::int64_t n);

struct VectorNormOptions {
  bool keepdims = false;
  double ord = 2;
};
/// Unlike `isobit::vector_norm`, it scales the elements, so that nothing overflows or underflows on the way.
Array vector_norm(const Array& x, const ReducedAxes& axes = all_axes, const VectorNormOptions& options = {});

enum class MatrixNorm : std::uint8_t { frobenius, nuclear };
Array matrix_norm(const Array& x, MatrixNorm kind = MatrixNorm::frobenius, bool keepdims = false);
/// The orders 1, infinity and 2 give the greatest sum of a column's magnitudes, that of a row's, and the greatest
/// singular value. Their negatives give the least.
Array matrix_norm(const Array& x, double ord, bool keepdims = false);

}  // namespace isobit::linalg
