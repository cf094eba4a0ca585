#include "bindings.h"

namespace isobit::python {

void bind_spectral(nb::module_& module) {
  using Tolerance = std::optional<Operand>;
  module.def("_eigh", [](const Array& x, bool upper) {
    const auto [values, vectors] = without_gil([x, upper] { return linalg::eigh(x, upper); });
    return to_tuple(std::vector{values, vectors});
  });
  module.def("_eigvalsh",
             [](const Array& x, bool upper) { return launched([&] { return linalg::eigvalsh(x, upper); }); });
  module.def("_svd", [](const Array& x, bool full_matrices) {
    const auto [u, s, vh] = without_gil([x, full_matrices] { return linalg::svd(x, full_matrices); });
    return to_tuple(std::vector{u, s, vh});
  });
  module.def("_svdvals", [](const Array& x) { return launched([&] { return linalg::svdvals(x); }); });
  for (const auto& [name, function] :
       {std::pair("_pinv", &linalg::pinv), std::pair("_matrix_rank", &linalg::matrix_rank)}) {
    module.def(
        name,
        [function = function](const Array& x, const Tolerance& rtol, const Tolerance& atol, bool hermitian) {
          return launched([&] { return function(x, {rtol, atol, hermitian}); });
        },
        "x"_a, "rtol"_a.none(), "atol"_a.none(), "hermitian"_a);
  }
  module.def(
      "_lstsq",
      [](const Array& a, const Array& b, const Tolerance& rtol) {
        const auto [solution, residuals, rank, values] =
            without_gil([a, b, rtol] { return linalg::lstsq(a, b, rtol); });
        return to_tuple(std::vector{solution, residuals, rank, values});
      },
      "a"_a, "b"_a, "rtol"_a.none());
}

}  // namespace isobit::python
