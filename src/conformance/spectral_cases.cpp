#include "conformance/suite.h"
#include "isobit/isobit.h"

namespace isobit::conformance {
namespace {

Array whole_eigh(const Array& x) {
  const auto [values, vectors] = linalg::eigh(x);
  return concat({values, vectors}, {});
}

Array whole_svd(const Array& x) {
  const auto [u, s, vh] = linalg::svd(x);
  return concat({u, s, vh}, {});
}

}  // namespace

// clang-format off
std::vector<Case> spectral_cases() {
  return {
    {"eigh_by_jacobi", {complex64}, [](In x) { return whole_eigh(x.tame({3, 5, 5})); }},
    {"svd_by_jacobi", {float64}, [](In x) { return whole_svd(x.tame({3, 3, 4})); }},
    {"eigvalsh_by_band", {complex128}, [](In x) { return linalg::eigvalsh(x.tame({31, 31})); }},
    {"svd_by_band", {float32}, [](In x) { return whole_svd(x.tame({33, 33})); }},
  };
}
// clang-format on

}  // namespace isobit::conformance
