#include "bindings.h"

namespace isobit::python {
namespace {

/// Does what `launched` does, for a function that gives two results of one Op.
nb::typed<nb::tuple, Array, Array> both_launched(const auto& record) {
  std::optional<Array> second;
  const Array first = launched([&] {
    const auto [one, other] = record();
    second = other;
    return one;
  });
  return nb::make_tuple(first, second);
}

}  // namespace

void bind_orthogonal(nb::module_& module) {
  module.def("_qr",
             [](const Array& x, bool complete) { return both_launched([&] { return linalg::qr(x, complete); }); });
  module.def("_qr_triangle", [](const Array& x) { return launched([&] { return linalg::qr_triangle(x); }); });
  module.def("_packed_qr", [](const Array& x) { return both_launched([&] { return linalg::packed_qr(x); }); });
  module.def("_householder_product", [](const Array& packed, const Array& taus) {
    return launched([&] { return linalg::householder_product({packed, taus}); });
  });
  module.def("_apply_reflectors", [](const Array& packed, const Array& taus, const Array& c, bool is_adjoint) {
    return launched([&] { return linalg::apply_reflectors({packed, taus}, c, is_adjoint); });
  });
  module.def("_eig", [](const Array& x) { return both_launched([&] { return linalg::eig(x); }); });
  module.def("_eigvals", [](const Array& x) { return launched([&] { return linalg::eigvals(x); }); });
}

}  // namespace isobit::python
