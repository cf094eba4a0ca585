#include <nanobind/stl/function.h>

#include "bindings.h"
#include "bridge/lang.h"
#include "isobit/lang_messages.h"
#include "small_arrays.h"

// What the Python package records a kernel with.
namespace isobit::python {
namespace {

using lang::Buffer;
using lang::Value;
using lang::Variable;
using In = Late<Value>;
using Ins = std::vector<In>;
using Body = std::function<void(const lang::Indices&)>;

struct Language {};
struct Tiles {};

std::vector<Value> values(const Ins& given) { return {given.begin(), given.end()}; }
std::optional<Value> maybe(const std::optional<In>& given) {
  return given ? std::optional<Value>(*given) : std::nullopt;
}

std::vector<lang::Range> ranges(const std::vector<Ins>& bounds) {
  std::vector<lang::Range> all;
  all.reserve(bounds.size());
  for (const Ins& each : bounds) all.emplace_back(each.at(0), each.at(1), each.at(2));
  return all;
}

void bind_values(nb::module_& module) {
  nb::class_<Value>(module, "_Value", "A number or a tile inside a kernel.")
      .def("__init__", [](Value* self, In x) { new (self) Value(static_cast<Value>(x)); })
      .def_prop_ro("dtype", &Value::dtype)
      .def_prop_ro("shape", [](const Value& self) { return to_tuple(self.shape()); })
      .def_prop_ro("ndim", [](const Value& self) { return self.shape().size(); })
      .def_prop_ro("is_weak", &Value::is_weak)
      .def_prop_ro("layout", &tile::layout_of)
      .def_prop_ro("T", &tile::transpose)
      .def("view", [](const Value& self, DTypeLike dtype) { return view(self, dtype); })
      .def("__bool__",
           [](const Value&) -> bool { throw TypeError("a value of the kernel is not known until it runs"); });
  nb::class_<Variable>(module, "_Variable")
      .def(nb::init<In, std::string>())
      .def("get", [](const Variable& self) -> Value { return self; })
      .def("set", [](Variable& self, In x) { self = static_cast<Value>(x); })
      .def("update", [](Variable& self, std::string_view op, In x) { self.update(op, x); });
  nb::class_<Buffer>(module, "_Buffer", "An array inside a kernel.")
      .def_prop_ro("dtype", &Buffer::dtype)
      .def_prop_ro("ndim", &Buffer::ndim)
      .def("dim", &Buffer::dim)
      .def("count_stores", &lang::count_stores)
      .def("load", [](const Buffer& self, const Ins& at) { return self.load(values(at)); })
      .def("add", [](const Buffer& self, const Ins& at, In x) { self.add(values(at), x); })
      .def("subtract", [](const Buffer& self, const Ins& at, In x) { self.subtract(values(at), x); })
      .def("store", [](const Buffer& self, const Ins& at, In x) { self.store(values(at), x); });
}

void bind_statements(nb::module_& module) {
  nb::class_<Language>(module, "_Language")
      .def_static("op_names",
                  [] {
                    std::vector<std::string> names;
                    for (const bridge::ElementwiseInfo& info : bridge::elementwise_ops()) names.emplace_back(info.name);
                    return names;
                  })
      .def_static("apply", [](std::string_view op, const Ins& operands) { return lang::apply(op, values(operands)); })
      .def_static("astype", [](In x, DTypeLike dtype) { return lang::astype(x, dtype); })
      .def_static(
          "clip",
          [](In x, const std::optional<In>& min, const std::optional<In>& max) {
            return lang::clip(x, maybe(min), maybe(max));
          },
          "x"_a, "min"_a = nb::none(), "max"_a = nb::none())
      .def_static("full", [](const Ins& shape, In x, DTypeLike dtype) { return lang::full(values(shape), x, dtype); })
      .def_static("output", [](const Buffer& array) { lang::output(array); })
      .def_static("output", [](In x) { lang::output(static_cast<Value>(x)); })
      .def_static("loop", [](const std::vector<Ins>& bounds, const Body& body) { parallel_grid(ranges(bounds), body); })
      .def_static("programs", [](const std::vector<Ins>& bounds, int warps, int warp_size,
                                 const Body& body) { tile::programs(ranges(bounds), {warps, warp_size}, body); })
      .def_static("while_loop", &lang::while_loop)
      .def_static("if_then", &lang::if_then)
      .def_static("break_loop", &lang::break_loop)
      .def_static("continue_loop", &lang::continue_loop)
      .def_static("print", [](const std::string& key, const Ins& shown) { lang::print(key, values(shown)); })
      .def_static("stop", [](const std::string& key, const Ins& shown) { lang::stop(key, values(shown)); })
      .def_static("set_location", &lang::set_location)
      .def_static("escape", &lang::escape)
      .def_static("choose", [](In condition, In a, In b) { return lang::weak_where(condition, a, b); })
      .def_static("weaken", &lang::weaken)
      .def_static("same_type", [](std::string_view name, In old, In x) { return lang::same_type(name, old, x); })
      .def_static("split", [](In key, In offset) { return lang::random::split(key, offset); })
      .def_static("bits", [](In key, In offset, DTypeLike dtype) { return lang::random::bits(key, offset, dtype); })
      .def_static("normal", [](In key, In offset, DTypeLike dtype) { return lang::random::normal(key, offset, dtype); })
      .def_static("uniform", [](In key, In offset, In low, In high,
                                DTypeLike dtype) { return lang::random::uniform(key, offset, low, high, dtype); })
      .def_static("integers", [](In key, In offset, In low, In high, DTypeLike dtype) {
        return lang::random::integers(key, offset, low, high, dtype);
      });
}

void bind_tiles(nb::module_& module) {
  using tile::MaybeLayout;
  using MaybeAxis = std::optional<std::int64_t>;
  const auto reduction = [](Value (*reduce)(const Value&, MaybeAxis, bool)) {
    return [reduce](In x, MaybeAxis axis, bool keepdims) { return reduce(x, axis, keepdims); };
  };
  const auto scan = [](Value (*prefixes)(const Value&, MaybeAxis)) {
    return [prefixes](In x, MaybeAxis axis) { return prefixes(x, axis); };
  };
  const auto scattering = [](decltype(&tile::scatter) scatter) {
    return [scatter](const Buffer& array, const Ins& indices, In x, const std::optional<In>& mask, bool clip) {
      scatter(array, values(indices), x, {maybe(mask), clip});
    };
  };
  nb::class_<Tiles>(module, "_Tiles")
      .def_static("arange", &tile::arange)
      .def_static("full", [](const Shape& shape, In x, DTypeLike dtype,
                             const MaybeLayout& layout) { return tile::full(shape, x, dtype, layout); })
      .def_static("load",
                  [](const Buffer& array, const Ins& offsets, const Shape& shape, const std::optional<In>& mask,
                     bool clip, In fill, const MaybeLayout& layout) {
                    return tile::load(array, values(offsets), shape, {maybe(mask), clip, maybe(fill), layout});
                  })
      .def_static("store", [](const Buffer& array, const Ins& offsets, In x, const std::optional<In>& mask,
                              bool clip) { tile::store(array, values(offsets), x, {maybe(mask), clip}); })
      .def_static("gather",
                  [](const Buffer& array, const Ins& indices, const std::optional<In>& mask, bool clip, In fill,
                     const MaybeLayout& layout) {
                    return tile::gather(array, values(indices), {maybe(mask), clip, maybe(fill), layout});
                  })
      .def_static("scatter", scattering(tile::scatter))
      .def_static("scatter_add", scattering(tile::scatter_add))
      .def_static("reshape", [](In x, const Shape& shape) { return tile::reshape(x, shape); })
      .def_static("take_along_axis",
                  [](In x, In indices, std::int64_t axis) { return tile::take_along_axis(x, indices, axis); })
      .def_static("cumulative_sum", scan(tile::cumulative_sum))
      .def_static("cumulative_prod", scan(tile::cumulative_prod))
      .def_static("cumulative_max", scan(tile::cumulative_max))
      .def_static("cumulative_min", scan(tile::cumulative_min))
      .def_static("argmax", reduction(tile::argmax))
      .def_static("argmin", reduction(tile::argmin))
      .def_static("broadcast_to", [](In x, const Shape& shape) { return tile::broadcast_to(x, shape); })
      .def_static("expand_dims", [](In x, std::int64_t axis) { return tile::expand_dims(x, axis); })
      .def_static("permute_dims", [](In x, const Axes& axes) { return tile::permute_dims(x, axes); })
      .def_static("sum", reduction(tile::sum))
      .def_static("max", reduction(tile::max))
      .def_static("min", reduction(tile::min))
      .def_static("dot",
                  [](In a, In b, const std::optional<In>& sums, std::string_view name) {
                    const Ordering ordering = to_matmul_ordering("dot", name);
                    return sums ? tile::dot(a, b, *sums, ordering) : tile::dot(a, b, ordering);
                  })
      .def_static("convert_layout", [](In x, const tile::Layout& layout) { return tile::convert_layout(x, layout); })
      .def_static("extract_slice",
                  [](In x, const Shape& offsets, const Shape& shape, const MaybeLayout& layout) {
                    return tile::extract_slice(x, offsets, shape, layout);
                  })
      .def_static("concat", [](const Ins& tiles, std::int64_t axis) { return tile::concat(values(tiles), axis); });
}

}  // namespace

template <>
Late<Value>::operator Value() const {
  if (nb::isinstance<Value>(object)) return nb::cast<Value>(object);
  if (const auto scalar = to_scalar(object)) return *scalar;
  const bool is_buffer = nb::isinstance<Buffer>(object);
  if (is_buffer ? nb::cast<const Buffer&>(object).ndim() > 0 : nb::hasattr(object, "storage")) {
    throw TypeError(
        "this takes a number or a tile, not an array; index it, or use isobit's function. A variable that is to hold "
        "an array must start as one, such as isobit.zeros(3)");
  }
  if (!is_buffer) {
    throw TypeError(std::string("a kernel computes on numbers and tiles, not on ") + nb::inst_name(object).c_str());
  }
  return nb::cast<const Buffer&>(object).load({});
}

void bind_language(nb::module_& module) {
  bind_values(module);
  bind_statements(module);
  bind_tiles(module);
  bind_small_arrays(module);
}

}  // namespace isobit::python
