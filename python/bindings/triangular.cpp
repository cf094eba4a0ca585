#include "bridge/triangular.h"

#include "bindings.h"

// With `checks` false, a matrix that has no factor or no inverse gives infinities or NaN, and no error.
namespace isobit::python {
namespace {

/// `launched`, for a call whose result has two arrays. It is given its operands by value.
template <class... Operands>
std::vector<Array> launched_pair(const auto& record, Operands... operands) {
  const auto [first, second] = without_gil([&] { return record(operands...); });
  return {first, second};
}

void bind_solvers(nb::module_& module) {
  module.def(
      "_cholesky_solve",
      [](const Array& factor, const Array& b, bool upper, bool checks) {
        return launched(
            [&] { return (checks ? linalg::cholesky_solve : bridge::unchecked_cholesky_solve)(factor, b, upper); });
      },
      "factor"_a, "b"_a, "upper"_a, "checks"_a);
  module.def(
      "_lu_solve",
      [](const Array& lu, const Array& pivots, const Array& b, bool adjoint, bool checks) {
        return launched(
            [&] { return (checks ? linalg::lu_solve : bridge::unchecked_lu_solve)({lu, pivots}, b, adjoint); });
      },
      "lu"_a, "pivots"_a, "b"_a, "adjoint"_a, "checks"_a);
  module.def(
      "_solve_triangular",
      [](const Array& a, const Array& b, bool upper, bool unit_diagonal, bool checks) {
        const auto solve = checks ? linalg::solve_triangular : bridge::unchecked_solve_triangular;
        return launched([&] { return solve(a, b, {upper, unit_diagonal}); });
      },
      "a"_a, "b"_a, "upper"_a, "unit_diagonal"_a, "checks"_a);
  module.def(
      "_solve", [](const Array& a, const Array& b) { return launched([&] { return linalg::solve(a, b); }); }, "a"_a,
      "b"_a);
  module.def("_inv", [](const Array& x) { return launched([&] { return linalg::inv(x); }); }, "x"_a);
}

void bind_determinants(nb::module_& module) {
  module.def("_det", [](const Array& x) { return launched([&] { return linalg::det(x); }); }, "x"_a);
  module.def("_slogdet", [](const Array& x) { return launched_pair(linalg::slogdet, x); }, "x"_a);
  module.def(
      "_det_of_factors",
      [](const Array& lu, const Array& pivots) {
        return launched([&] { return bridge::det_of_factors({lu, pivots}); });
      },
      "lu"_a, "pivots"_a);
  module.def(
      "_slogdet_of_factors",
      [](const Array& lu, const Array& pivots) {
        return launched_pair(bridge::slogdet_of_factors, linalg::LuFactors{lu, pivots});
      },
      "lu"_a, "pivots"_a);
}

}  // namespace

void bind_triangular(nb::module_& module) {
  module.def(
      "_cholesky",
      [](const Array& x, bool upper, bool checks) {
        return launched([&] { return (checks ? linalg::cholesky : bridge::unchecked_cholesky)(x, upper); });
      },
      "x"_a, "upper"_a, "checks"_a);
  module.def("_lu_factor", [](const Array& x) { return launched_pair(linalg::lu_factor, x); }, "x"_a);
  module.def(
      "_pivoted_rows",
      [](const Array& pivots, std::int64_t rows) {
        return launched([&] { return bridge::pivoted_rows(pivots, rows); });
      },
      "pivots"_a, "rows"_a);
  bind_solvers(module);
  bind_determinants(module);
}

}  // namespace isobit::python
