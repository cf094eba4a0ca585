#include <nanobind/stl/pair.h>

#include "bindings.h"
#include "bridge/nn.h"

namespace isobit::python {

void bind_products(nb::module_& module) {
  const auto def = [&](const char* op, const char* summary, auto function, const auto&... own) {
    module.def(op, function, "x1"_a, "x2"_a, own..., nb::kw_only(), "dtype"_a = nb::none(), "ordering"_a = "tree",
               summary);
  };
  def("matmul", "The matrix product, as `@`. For 16-bit floats, the orderings 'hopper' and 'ampere' use tensor cores.",
      [](const Array& a, const Array& b, MaybeDType dtype, std::string_view ordering) {
        return launched([&] { return matmul(a, b, {dtype, to_matmul_ordering("matmul", ordering)}); });
      });
  def(
      "grouped_matmul",
      "A matmul for each group of rows. `offsets` says where each group ends, and stays on the device.\n\n"
      "(rows, k) by (groups, k, n) gives (rows, n), and (m, rows) by (rows, n) gives (groups, m, n).",
      [](const Array& a, const Array& b, const Array& offsets, MaybeDType dtype, std::string_view ordering) {
        return launched(
            [&] { return grouped_matmul(a, b, offsets, {dtype, to_matmul_ordering("grouped_matmul", ordering)}); });
      },
      "offsets"_a);
  def(
      "_grouped_matmul_in_range", "Does not check the offsets.",
      [](const Array& a, const Array& b, const Array& offsets, MaybeDType dtype, std::string_view ordering) {
        const ProductOptions options{dtype, to_matmul_ordering("grouped_matmul", ordering)};
        return launched([&] { return bridge::grouped_matmul_in_range(a, b, offsets, options); });
      },
      "offsets"_a);
  def(
      "vecdot", "The sums of conj(x1) * x2 along an axis, in matmul's order.",
      [](const Array& a, const Array& b, std::int64_t axis, MaybeDType dtype, std::string_view ordering) {
        return launched([&] { return vecdot(a, b, axis, {dtype, to_matmul_ordering("vecdot", ordering)}); });
      },
      "axis"_a = -1);
  def(
      "tensordot", "The sums of x1 * x2 over pairs of axes, or over the last few of x1 and the first of x2.",
      [](const Array& a, const Array& b, const std::variant<std::int64_t, std::pair<Sizes, Sizes>>& axes,
         MaybeDType dtype, std::string_view ordering) {
        const ProductOptions options{dtype, to_matmul_ordering("tensordot", ordering)};
        if (const auto* count = std::get_if<std::int64_t>(&axes))
          return launched([&] { return tensordot(a, b, *count, options); });
        return launched([&] {
          return tensordot(a, b, to_shape(std::get<1>(axes).first), to_shape(std::get<1>(axes).second), options);
        });
      },
      "axes"_a = 2);
  module.def(
      "einsum",
      [](std::string_view subscripts, const nb::args& operands, MaybeDType dtype, std::string_view ordering) {
        const ProductOptions options{dtype, to_matmul_ordering("einsum", ordering)};
        return launched([&] { return einsum(subscripts, to_arrays("einsum", operands), options); });
      },
      "subscripts"_a, "operands"_a, "dtype"_a = nb::none(), "ordering"_a = "tree",
      "Sums of products, written with NumPy's subscripts, as in 'ij,jk->ik'.\n\n"
      "The order in which the operands are contracted follows from the subscripts alone, and never from sizes.");
}

}  // namespace isobit::python
