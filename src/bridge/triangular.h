#pragma once

#include "isobit/linalg.h"

// What the lowerings of PyTorch's linear algebra need. Where the functions of isobit::linalg would raise LinAlgError,
// these give infinities or NaN.
namespace isobit::bridge {

Array unchecked_cholesky(const Array& x, bool upper);
Array unchecked_cholesky_solve(const Array& factor, const Array& b, bool upper);
/// The pivots are checked all the same.
Array unchecked_lu_solve(const linalg::LuFactors& factors, const Array& b, bool adjoint);
Array unchecked_solve_triangular(const Array& a, const Array& b, linalg::Triangle triangle);

Array det_of_factors(const linalg::LuFactors& factors);
linalg::SignAndLog slogdet_of_factors(const linalg::LuFactors& factors);
/// For each of the `rows` rows of the factors, the row of the matrix that it came from, as int32.
Array pivoted_rows(const Array& pivots, std::int64_t rows);

}  // namespace isobit::bridge
