#pragma once

#include <cstdint>
#include <optional>

#include "isobit/array.h"
#include "isobit/error.h"

// Linear algebra on the last two axes. The axes before them are a batch, in which each matrix has the bits that it has
// alone. docs/linalg.md defines every result.
namespace isobit::linalg {

/// A matrix is singular, or is not positive definite.
struct LinAlgError : ValueError {
  using ValueError::ValueError;
};

// Triangular factors, and the solvers that use them.

// Orthogonal factors.

// Eigenvalues and singular values.

// Norms, powers and parts of matrices.

}  // namespace isobit::linalg
