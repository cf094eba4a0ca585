#include "conformance/suite.h"
#include "isobit/isobit.h"

namespace isobit::conformance {
namespace {

/// A triangle of it is that of a positive definite matrix, and is well conditioned.
Array dominant(In x, const Shape& shape) {
  const std::int64_t side = shape.back();
  return x.tame(shape) + eye(side, {}, 0, {x.dtype, x.device}) * (6 * side);
}

Array solved_by_cholesky(In x, const Shape& shape) {
  const Array factor = linalg::cholesky(dominant(x, shape));
  return concat({factor, linalg::cholesky_solve(factor, x.tame({shape.back(), 3}, 1))}, {});
}

Array solved_by_lu(In x, const Shape& shape) {
  const linalg::LuFactors factors = linalg::lu_factor(x.tame(shape));
  return concat({factors.lu, linalg::lu_solve(factors, x.tame({shape.back(), 3}, 1), true)}, {});
}

Array determinants(In x) {
  const Array stack = x.tame({5, 3, 3});
  const auto [sign, logarithm] = linalg::slogdet(stack);
  return concat({linalg::det(stack), sign, logarithm});
}

}  // namespace

// clang-format off
std::vector<Case> triangular_cases() {
  return {
    {"cholesky", {complex64}, [](In x) { return solved_by_cholesky(x, {2, 11, 11}); }},
    {"lu_solve", {complex64}, [](In x) { return solved_by_lu(x, {2, 11, 11}); }},
    {"cholesky_in_blocks", {float32}, [](In x) { return linalg::cholesky(dominant(x, {137, 137}), true); }},
    {"solve_in_blocks", {float32}, [](In x) { return linalg::solve(x.tame({137, 137}), x.tame({137, 2}, 1)); }},
    {"inv_of_tiny", {float64}, [](In x) { return linalg::inv(x.tame({70, 3, 3})); }},
    {"det", {float32, complex128}, determinants},
  };
}
// clang-format on

}  // namespace isobit::conformance
