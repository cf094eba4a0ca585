#include <nanobind/stl/pair.h>

#include "bindings.h"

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

  // An array converts to an integer, by waiting for it, so it is tried first.
  using Position = std::optional<std::variant<Array, std::int64_t>>;
  module.def(
      "_attention",
      [](const Array& q, const Array& k, const Array& v, bool causal, std::optional<double> scale,
         const Position& key_start, const Position& key_stop, const Position& query_start, std::string_view ordering) {
        const auto own = [](const Position& given) -> std::optional<nn::KeyPosition> {
          if (!given) return std::nullopt;
          return std::visit([](const auto& position) { return nn::KeyPosition(position); }, *given);
        };
        return launched([&] {
          return nn::attention(q, k, v,
                               {causal, scale, own(key_start), own(key_stop), own(query_start),
                                to_matmul_ordering("attention", ordering)});
        });
      },
      "q"_a, "k"_a, "v"_a, "causal"_a, "scale"_a.none(), "key_start"_a.none(), "key_stop"_a.none(),
      "query_start"_a.none(), "ordering"_a);
}

}  // namespace isobit::python
