#include "bindings.h"

namespace isobit::python {

void bind_plain_linalg(nb::module_& module) {
  module.def("_diagonal",
             [](const Array& x, std::int64_t offset) { return launched([&] { return linalg::diagonal(x, offset); }); });
  module.def(
      "_trace",
      [](const Array& x, std::int64_t offset, MaybeDType dtype) {
        return launched([&] { return linalg::trace(x, offset, dtype); });
      },
      "x"_a, "offset"_a, "dtype"_a.none());
  module.def("_outer", [](const Array& a, const Array& b) { return launched([&] { return linalg::outer(a, b); }); });
  module.def("_cross", [](const Array& a, const Array& b, std::int64_t axis) {
    return launched([&] { return linalg::cross(a, b, axis); });
  });
  module.def("_matrix_power",
             [](const Array& x, std::int64_t n) { return launched([&] { return linalg::matrix_power(x, n); }); });
  module.def(
      "_scaled_vector_norm",
      [](const Array& x, const MaybeAxes& axis, bool keepdims, double ord) {
        return launched([&] { return linalg::vector_norm(x, to_axes(axis), {keepdims, ord}); });
      },
      "x"_a, "axis"_a.none(), "keepdims"_a, "ord"_a);
  module.def("_matrix_norm", [](const Array& x, double ord, bool keepdims) {
    return launched([&] { return linalg::matrix_norm(x, ord, keepdims); });
  });
  module.def("_named_matrix_norm", [](const Array& x, bool is_nuclear, bool keepdims) {
    const auto kind = is_nuclear ? linalg::MatrixNorm::nuclear : linalg::MatrixNorm::frobenius;
    return launched([&] { return linalg::matrix_norm(x, kind, keepdims); });
  });
}

}  // namespace isobit::python
