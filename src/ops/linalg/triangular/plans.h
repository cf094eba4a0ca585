#pragma once

#include "isobit/linalg.h"
#include "ops/linalg/products.h"

// The plans of the triangular factors and their solvers, on stacks of (count, rows, columns) that have elements.
//
// All have one form. The matrix is taken in blocks of `block_side`. One product subtracts from a block what all earlier
// blocks contribute, and then a kernel finishes each element with a chain of fma. docs/linalg.md has the definition.
namespace isobit::ops::triangular {

using runtime::Plan;
using runtime::Tensor;

/// It is part of the bits.
inline constexpr int block_side = 128;

/// `diagonal` has (count, 1, rows) real elements, and gets the factor's. They are positive if the matrix has a factor.
void plan_cholesky(Plan& plan, const Tensor& x, const Tensor& factor, const Tensor& diagonal);

/// `lu` is row-major and starts as the matrices. `pivots` has (count, 1, min(rows, columns)) elements.
void plan_lu(Plan& plan, const Tensor& lu, const Tensor& pivots);
/// Exchanges each of `rows` with the row that its pivot names, in turn. The columns of `x` are contiguous.
void plan_exchanges(Plan& plan, const Tensor& x, const Tensor& pivots, Span rows, bool is_reversed = false);

/// `x` starts as the right-hand sides, and ends as the solutions.
void plan_substitution(Plan& plan, const Multiplicand& triangle, linalg::Triangle which, const Tensor& x);

/// What finishes an element of a solution.
enum class Diagonal : std::uint8_t {
  ones,
  divides,
  /// It is real, and the element is multiplied by its reciprocal, as in Cholesky's method.
  scales,
};
/// Solves with a lower triangle of one block. `sides` may be `x`.
void plan_block_substitution(Plan& plan, const Multiplicand& lower, Diagonal diagonal, const Tensor& sides,
                             const Tensor& x);

/// Whether one thread, or one lane, can hold a square matrix of this side in its registers.
bool is_tiny(int64_t side, DType dtype);
/// These take such matrices in one launch. `is_singular` has (count, 1, 1) elements of int32.
void plan_tiny_lu(Plan& plan, const Tensor& x, const Tensor& lu, const Tensor& pivots);
void plan_tiny_solve(Plan& plan, const Tensor& a, const Tensor& sides, const Tensor& x, const Tensor& is_singular);

/// The results have one element for each matrix. If `logarithms` exists, `values` gets the signs.
void plan_determinants(Plan& plan, const Tensor& lu, const Tensor& pivots, const Tensor& values,
                       const Tensor& logarithms);

}  // namespace isobit::ops::triangular
