#include "conformance/suite.h"
#include "isobit/isobit.h"

namespace isobit::conformance {
namespace {

Array q_and_r(In x, const Shape& shape) {
  const auto [q, r] = linalg::qr(x.tame(shape));
  return concat({q, r}, {});
}

Array eigenpairs(In x) {
  const auto [values, vectors] = linalg::eig(x.tame({2, 5, 5}));
  return concat({values, vectors}, {});
}

}  // namespace

// clang-format off
std::vector<Case> orthogonal_cases() {
  return {
    {"small_qr", {float32, complex128}, [](In x) { return q_and_r(x, {3, 7, 5}); }},
    {"qr_in_panels", {float32}, [](In x) { return q_and_r(x, {36, 34}); }},
    {"tall_qr", {float64, complex64}, [](In x) { return linalg::qr_triangle(x.tame({1100, 3})); }},
    {"eig", {float64, complex64}, eigenpairs},
  };
}
// clang-format on

}  // namespace isobit::conformance
