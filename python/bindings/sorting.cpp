#include "bindings.h"

namespace isobit::python {
namespace {

Side to_side(std::string_view side) {
  if (side == "left") return Side::left;
  if (side == "right") return Side::right;
  throw ValueError("searchsorted: side is 'left' or 'right', not '" + std::string(side) + "'");
}

void bind_unique(nb::module_& module) {
  module.def(
      "unique_values", [](const Array& x) { return without_gil([x] { return unique_values(x); }); }, "x"_a,
      "The distinct values, in ascending order. Each NaN is one.");
  module.def("_unique_counts", [](const Array& x) {
    const UniqueCounts found = without_gil([x] { return unique_counts(x); });
    return to_tuple(std::vector{found.values, found.counts});
  });
  module.def("_unique_all", [](const Array& x) {
    const UniqueAll found = without_gil([x] { return unique_all(x); });
    return to_tuple(std::vector{found.values, found.indices, found.inverse_indices, found.counts});
  });
}

void bind_median(nb::module_& module, const char* op, decltype(&median) function, const char* summary) {
  module.def(
      op,
      [=](const Array& x, const MaybeAxes& axis, bool keepdims, bool lower) {
        return launched([&] { return function(x, to_axes(axis), {keepdims, lower}); });
      },
      "x"_a, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false, "lower"_a = false, summary);
}

}  // namespace

void bind_sorting(nb::module_& module) {
  const auto def_sort = [&](const char* name, Array (*function)(const Array&, const SortOptions&),
                            const char* summary) {
    module.def(
        name,
        [function](const Array& x, std::int64_t axis, bool descending, bool /*stable*/) {
          return launched([&] { return function(x, {axis, descending}); });
        },
        "x"_a, nb::kw_only(), "axis"_a = -1, "descending"_a = false, "stable"_a = true, summary);
  };
  def_sort("sort", sort, "The elements in order. It is always stable, -0 equals +0, and NaN comes last.");
  def_sort("argsort", argsort, "The indices that sort x. Ties go to the lower index, and NaN comes last.");
  module.def("_topk", [](const Array& x, std::int64_t k, std::int64_t axis, bool largest) {
    const Topk found = topk(x, k, {axis, largest});
    return to_tuple(std::vector{found.values, found.indices});
  });
  module.def(
      "searchsorted",
      [](const Array& sorted, const Operand& values, std::string_view side, const std::optional<Array>& sorter) {
        return launched([&] { return searchsorted(sorted, values, to_side(side), sorter); });
      },
      "x1"_a, "x2"_a, nb::kw_only(), "side"_a = "left", "sorter"_a = nb::none(),
      "Where each of x2 would go in the sorted x1: before its equals, or with side='right' after them.");
  module.def("isin", &isin, "x1"_a, "x2"_a, nb::kw_only(), "invert"_a = false,
             "Whether each element of x1 equals any of x2.");
  bind_median(module, "median", median, "The middle element. Of two it gives the mean, or with `lower` the lower.");
  bind_median(module, "nanmedian", nanmedian, "The median of the elements that are not NaN.");
  bind_unique(module);
}

}  // namespace isobit::python
