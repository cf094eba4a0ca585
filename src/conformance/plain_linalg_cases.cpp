#include "conformance/suite.h"
#include "isobit/isobit.h"

namespace isobit::conformance {
namespace {

/// Their squares and cubes are past the range of float32.
Array norms_of_large_rows(In x) {
  const Array rows = x.tame({5, 70}) * 1e30;
  return concat({linalg::vector_norm(rows, -1), linalg::vector_norm(rows, -1, {.ord = 3})});
}

Array products_of_small_matrices(In x) {
  const Array power = linalg::matrix_power(x.tame({4, 3, 3}), 6);
  return concat({linalg::cross(power, x.tame({3}, 1)), linalg::trace(power), linalg::matrix_norm(power, 1)}, {});
}

}  // namespace

std::vector<Case> plain_linalg_cases() {
  return {{"scaled_norms", {float32, complex64}, norms_of_large_rows},
          {"matrix_power", {float32}, products_of_small_matrices}};
}

}  // namespace isobit::conformance
