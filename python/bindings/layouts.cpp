#include "bindings.h"

namespace isobit::python {
namespace {

using tile::Layout;
using tile::TileMap;

/// Holds the functions of isobit/tile.py that work outside kernels.
struct Layouts {};

using Coordinate = nb::typed<nb::tuple, int, nb::ellipsis>;

std::vector<Coordinate> vectors_of(const Layout& layout, std::size_t input) {
  if (layout.inputs().size() != 3) throw ValueError("only a tile's layout has registers, lanes and warps; see inputs");
  std::vector<Coordinate> vectors;
  for (const Shape& vector : layout.inputs()[input]) vectors.push_back(to_tuple(vector));
  return vectors;
}

void bind_layout(nb::module_& module) {
  nb::class_<Layout>(module, "_Layout",
                     "A linear map over GF(2): a vector of coordinates for each bit of each input. A tile's layout has "
                     "three inputs: the register, the lane and the warp.")
      .def(nb::init<Shape, std::vector<Layout::Vectors>>(), "shape"_a, "inputs"_a)
      .def_prop_ro("shape", [](const Layout& self) { return to_tuple(self.shape()); })
      .def_prop_ro("inputs", &Layout::inputs)
      .def_prop_ro("registers", [](const Layout& self) { return vectors_of(self, 0); })
      .def_prop_ro("lanes", [](const Layout& self) { return vectors_of(self, 1); })
      .def_prop_ro("warps", [](const Layout& self) { return vectors_of(self, 2); })
      .def(
          "__call__",
          [](const Layout& self, const nb::args& place) {
            Shape numbers;
            if (!nb::try_cast(place, numbers)) throw TypeError("Layout: takes an integer for each input");
            return to_tuple(self(numbers));
          },
          "The coordinate that a place holds.")
      .def(
          "__eq__", [](const Layout& a, const Layout& b) { return a == b; }, nb::is_operator())
      .def("__hash__", [](const Layout& self) { return std::hash<std::string>()(to_string(self)) / 2; })
      .def("__repr__", [](const Layout& self) { return to_string(self); })
      .def("picture", &tile::picture, "The thread and the register that first hold each element, as text.")
      .def("svg", &tile::svg, "The same picture, with a colour for each warp.")
      .def("_repr_svg_",
           [](const Layout& self) { return self.inputs().size() == 3 ? std::optional(svg(self)) : std::nullopt; });
}

void bind_tile_map(nb::module_& module) {
  using Count = std::int64_t;
  nb::class_<TileMap>(module, "_TileMap", "Which thread loads which columns of a row of N elements.")
      .def(
          "__init__",
          [](TileMap* self, Count n, Count itemsize, Count threads, Count loads, bool warp_major,
             std::optional<Count> vec, std::optional<bool> exact,
             Count warp_size) { new (self) TileMap(n, itemsize, threads, loads, {warp_major, vec, exact, warp_size}); },
          "N"_a, "itemsize"_a, "threads_per_row"_a, "loads"_a, "warp_major"_a = false, "vec"_a = nb::none(),
          "exact"_a = nb::none(), nb::kw_only(), "warp_size"_a = 32)
      .def_ro("lanes", &TileMap::lanes)
      .def_ro("warps", &TileMap::warps)
      .def_ro("loads", &TileMap::loads)
      .def_ro("vec", &TileMap::vec, "Elements in one load.")
      .def_ro("exact", &TileMap::exact, "No load needs a bounds mask.")
      .def_ro("wide_ok", &TileMap::wide_ok, "Every row starts at a multiple of vec.")
      .def_ro("alignment", &TileMap::alignment, "In bytes.")
      .def_prop_ro(
          "strides", [](const TileMap& self) { return to_tuple(self.strides); }, "For the lane, the warp and the load.")
      .def("col_base", &TileMap::col_base, "lane"_a, "warp"_a, "load"_a, "The first column of one load.")
      .def("layout", &TileMap::layout, "Of the vec * loads * threads_per_row columns.");
}

}  // namespace

void bind_layouts(nb::module_& module) {
  bind_layout(module);
  bind_tile_map(module);
  nb::class_<Layouts>(module, "_Layouts")
      .def_static("compose", &tile::compose, "outer"_a, "inner"_a, "`outer` after `inner`.")
      .def_static("invert", &tile::invert, "layout"_a, "From a coordinate to the first place that holds it.")
      .def_static(
          "blocked", &tile::blocked, "shape"_a, "size_per_thread"_a, "threads_per_warp"_a, "warps"_a,
          "order"_a = nb::none(),
          "Each axis gives its bits to registers, lanes and warps, and what remains to registers again. Axes take "
          "turns in `order`, by default from the last.")
      .def_static("mma", &tile::mma, "shape"_a, "warps"_a,
                  "The results of NVIDIA's 16 x 8 matrix instructions, in warps of 32.")
      .def_static("mfma", &tile::mfma, "shape"_a, "warps"_a, "size"_a = 32,
                  "The results of AMD's 32 x 32 or 16 x 16 matrix instructions, in warps of 64.");
}

}  // namespace isobit::python
