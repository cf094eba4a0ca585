#include "small_arrays.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "bridge/lang.h"
#include "bridge/small_arrays.h"

namespace isobit::python {

void bind_small_arrays(nb::module_& module) {
  using lang::SmallArray;
  using In = Late<lang::Value>;
  using Values = std::vector<lang::Value>;
  nb::class_<SmallArray>(module, "_Small", "The values of a vector or a matrix inside a kernel.")
      .def("__init__",
           [](SmallArray* self, const Shape& shape, const std::vector<In>& elements) {
             new (self) SmallArray(shape, Values(elements.begin(), elements.end()));
           })
      .def_prop_ro("dtype", &SmallArray::dtype)
      .def_prop_ro("shape", [](const SmallArray& self) { return to_tuple(self.shape()); })
      .def_prop_ro("elements", [](const SmallArray& self) -> Values { return self.elements(); })
      .def("output", [](const SmallArray& self) { lang::output(self); })
      .def("astype", [](const SmallArray& self, DTypeLike dtype) { return lang::astype(self, dtype); })
      .def("settled", &lang::settled_elements)
      .def("broadcast_to", &lang::broadcast_to<>)
      .def("reduce", [](const SmallArray& self, std::string_view name, const std::optional<Axes>& axes,
                        bool keepdims) { return lang::reduce(name, self, axes, keepdims); })
      .def("scaled_norm", &lang::scaled_norm, "axes"_a.none(), "keepdims"_a)
      .def("matmul", &lang::matmul)
      .def("vecdot", &lang::vecdot)
      .def("outer", &lang::outer)
      .def("cross", &lang::cross)
      .def("trace", &lang::trace)
      .def("solve", &lang::solve)
      .def("inv", &lang::inv)
      .def("det", &lang::det)
      .def("svd",
           [](const SmallArray& self) {
             const auto [u, s, vh] = lang::svd(self);
             return std::tuple(u, s, vh);
           })
      .def_static("apply", &lang::apply_to_elements)
      .def_static("stack", &lang::stack)
      .def_static("concat", &lang::concat<>)
      .def_static("full", [](const Shape& shape, In x, DTypeLike dtype) { return SmallArray::full(shape, x, dtype); })
      .def_static("table", [](const Shape& shape, const std::vector<Scalar>& elements,
                              DTypeLike dtype) { return lang::table(shape, elements, dtype); })
      .def_static("has_own_dtype", [](const lang::Value& x) { return !x.is_weak() && !lang::is_provisional(x); })
      .def_static("search_extreme", &lang::search_extreme)
      .def_static("require_small", &lang::require_small)
      .def_static("fixed_size", [](std::string_view op, In size) { return lang::fixed_size(op, size); })
      .def_static("checked_index",
                  [](const Shape& shape, int axis, In index) { return lang::checked_index(shape, axis, index); })
      .def_static("pick", [](const std::vector<In>& choices,
                             In index) { return lang::pick(Values(choices.begin(), choices.end()), index); })
      .def_static("follows_inner_loops", [](In index) { return lang::follows_inner_loops(index); })
      .def_static("split_addend", [](In index) { return lang::split_addend(index); })
      .def_static("location", &lang::current_location)
      .def_static("open_regions", [] {
        std::vector<std::tuple<int, int, bool>> regions;
        for (const auto& [number, condition, is_negated] : lang::open_regions())
          regions.emplace_back(number, condition, is_negated);
        return regions;
      });
}

}  // namespace isobit::python
