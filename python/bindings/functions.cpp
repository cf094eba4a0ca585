#include "updates.h"

namespace isobit::python {

std::vector<Array> to_arrays(const char* op, const nb::args& arguments) {
  nb::tuple given = arguments;
  if (given.size() == 1 && is_nested(given[0])) given = nb::tuple(nb::handle(given[0]));
  std::vector<Array> arrays;
  for (const nb::handle argument : given) {
    if (!nb::isinstance<Array>(argument)) {
      throw TypeError(std::string(op) + ": takes isobit arrays, not " + nb::inst_name(argument).c_str() +
                      "; convert it with asarray");
    }
    arrays.push_back(nb::cast<const Array&>(argument));
  }
  return arrays;
}

namespace {

void bind_elementwise(nb::module_& module) {
  for (const bridge::ElementwiseInfo& info : bridge::elementwise_ops()) {
    const char* op = info.name;
    using In = const Operand&;
    if (info.arity == 1) module.def(op, [op](const Array& x) { return apply_op(op, {x}); }, info.summary);
    if (info.arity == 2) module.def(op, [op](In a, In b) { return apply_op(op, {a, b}); }, info.summary);
    if (info.arity == 3) module.def(op, [op](In a, In b, In c) { return apply_op(op, {a, b, c}); }, info.summary);
  }
  module.def("clip", &clip, "x"_a, "min"_a = nb::none(), "max"_a = nb::none(),
             "maximum(minimum(x, max), min), in the dtype of x unless a bound is of a higher kind.");
  module.def("_gelu", [](const Array& x, bool by_tanh) {
    return nn::gelu(x, by_tanh ? nn::Approximate::tanh : nn::Approximate::none);
  });
  module.def("_silu", [](const Array& x) { return nn::silu(x); });
  using Name = const std::string&;
  using X = const Array&;
  module.def("_special", [](Name op, X x) { return apply_op(op.c_str(), {x}); });
  module.def("_special", [](Name op, X a, X b) { return apply_op(op.c_str(), {a, b}); });
  module.def("_special", [](Name op, X a, X b, X c) { return apply_op(op.c_str(), {a, b, c}); });
  module.def(
      "astype",
      [](nb::pointer_and_handle<Array> x, DTypeLike dtype, bool copy, const MaybeDevice& device) {
        const Placement placement{dtype, to_device(device)};
        const bool stays = placement.dtype == x.p->dtype() && placement.device.value_or(x.p->device()) == x.p->device();
        if (stays && !copy) return nb::borrow<nb::typed<nb::object, Array>>(x.h);
        const auto cast = [&, own = *x.p] { return snapshot(asarray(own, placement)); };
        return nb::typed<nb::object, Array>(nb::cast(device ? without_gil(cast) : launched(cast)));
      },
      "x"_a, "dtype"_a, nb::kw_only(), "copy"_a = true, "device"_a = nb::none(),
      "Casts: rounds once to a float, truncates and saturates from float to integer, and wraps between integers.");
}

void bind_manipulation(nb::module_& module) {
  const auto with_sizes = [](Array (*function)(const Array&, const Shape&)) {
    return [function](const Array& x, const Sizes& sizes) { return function(x, to_shape(sizes)); };
  };
  module.def(
      "reshape",
      [](const Array& x, const Sizes& shape, std::optional<bool> copy) { return reshape(x, to_shape(shape), copy); },
      "x"_a, "shape"_a, nb::kw_only(), "copy"_a = nb::none(),
      "The elements in another shape; a view where strides allow. One size may be -1.");
  module.def(
      "permute_dims", [](const Array& x, const Sizes& axes) { return noted_view(x, permute_dims(x, to_shape(axes))); },
      "x"_a, "axes"_a, "A view with the axes in this order.");
  module.def(
      "matrix_transpose", [](const Array& x) { return noted_view(x, matrix_transpose(x)); }, "x"_a,
      "A view with the last two axes swapped.");
  module.def("broadcast_to", with_sizes(broadcast_to), "x"_a, "shape"_a,
             "A view that repeats x along new axes and axes of size 1.");
  module.def("expand_dims", with_sizes(expand_dims), "x"_a, "axis"_a = 0, "A view with axes of size 1 added.");
  module.def("squeeze", with_sizes(squeeze), "x"_a, "axis"_a, "A view without these axes of size 1.");
  module.def(
      "broadcast_arrays",
      [](const nb::args& arrays) { return to_tuple(broadcast_arrays(to_arrays("broadcast_arrays", arrays))); },
      nb::sig("def broadcast_arrays(*arrays: Array | collections.abc.Sequence[Array]) -> tuple[Array, ...]"),
      "Views of the arrays, all of one shape.");
  module.def(
      "broadcast_shapes",
      [](const nb::args& given) {
        std::vector<Shape> shapes;
        if (!nb::try_cast(given, shapes))
          throw TypeError(std::string("broadcast_shapes: takes tuples of integers, not ") + nb::repr(given).c_str());
        return to_tuple(broadcast_shapes(shapes));
      },
      "The shape that arrays of these shapes broadcast to.");
  module.def(
      "moveaxis",
      [](const Array& x, const Sizes& from, const Sizes& to) {
        return noted_view(x, moveaxis(x, to_shape(from), to_shape(to)));
      },
      "x"_a, "source"_a, "destination"_a, "A view with some axes moved to new places. The others keep their order.");
  module.def(
      "unstack",
      [](const Array& x, std::int64_t axis) {
        const std::vector<Array> slices = unstack(x, axis);
        for (const Array& slice : slices) note_part(x, slice);
        return to_tuple(slices);
      },
      "x"_a, nb::kw_only(), "axis"_a = 0, "The slices along an axis, as a tuple of views.");
  module.def(
      "meshgrid",
      [](const nb::args& arrays, std::string_view indexing) {
        if (indexing != "xy" && indexing != "ij")
          throw ValueError("meshgrid: indexing is 'xy' or 'ij', not '" + std::string(indexing) + "'");
        return to_tuple(meshgrid(to_arrays("meshgrid", arrays), indexing == "xy" ? Indexing::xy : Indexing::ij));
      },
      "arrays"_a, "indexing"_a = "xy",
      "Each vector, broadcast along the others' axes. With 'xy', the first two axes change places.");
}

void bind_arranging(nb::module_& module) {
  using Axis = std::optional<std::int64_t>;
  module.def(
      "concat",
      [](const std::vector<Array>& arrays, Axis axis) { return launched([&] { return concat(arrays, axis); }); },
      "arrays"_a, "axis"_a.none() = 0,
      "Joins arrays along an axis, or with None their flattened elements. The dtypes promote.");
  module.def("stack", &stack, "arrays"_a, "axis"_a = 0, "Joins arrays of one shape along a new axis.");
  module.def(
      "flip", [](const Array& x, const MaybeAxes& axes) { return flip(x, to_axes(axes).listed); }, "x"_a,
      "axis"_a = nb::none(), "A view with these axes reversed, or all.");
  module.def(
      "roll",
      [](const Array& x, const Sizes& shift, const MaybeAxes& axes) {
        return roll(x, to_shape(shift), to_axes(axes).listed);
      },
      "x"_a, "shift"_a, "axis"_a = nb::none(), "Moves the elements on, and those that fall off the end to the start.");
  nb::enum_<Padding>(module, "_Padding")
      .value("constant", Padding::constant)
      .value("edge", Padding::edge)
      .value("reflect", Padding::reflect)
      .value("symmetric", Padding::symmetric)
      .value("wrap", Padding::wrap);
  module.def("_widen", [](const Array& x, const std::vector<Shape>& pairs, Padding mode,
                          const std::vector<std::vector<Operand>>& constants) {
    std::vector<Margins> widths(pairs.size());
    std::ranges::transform(pairs, widths.begin(), [](const Shape& pair) { return Margins{pair[0], pair[1]}; });
    std::vector<MarginValues> values;
    values.reserve(constants.size());
    for (const std::vector<Operand>& sides : constants)
      values.push_back({sides.front(), sides.size() > 1 ? std::optional(sides.back()) : std::nullopt});
    return launched([&] { return pad(x, widths, mode, values); });
  });
  module.def(
      "repeat",
      [](const Array& x, const std::variant<Array, std::int64_t>& repeats, Axis axis) {
        return without_gil(
            [&, x] { return std::visit([&](const auto& times) { return repeat(x, times, axis); }, repeats); });
      },
      "x"_a, "repeats"_a, "axis"_a = nb::none(), "Repeats each element along an axis, or each of the flattened array.");
  module.def("_tile", [](const Array& x, const Sizes& repetitions) { return tiled(x, to_shape(repetitions)); });
  module.def(
      "diff",
      [](const Array& x, std::int64_t axis, std::int64_t n, const std::optional<Array>& prepend,
         const std::optional<Array>& append) { return launched([&] { return diff(x, {axis, n, prepend, append}); }); },
      "x"_a, nb::kw_only(), "axis"_a = -1, "n"_a = 1, "prepend"_a = nb::none(), "append"_a = nb::none(),
      "x[i + 1] - x[i] along an axis, taken n times.");
  module.def("tril", &tril, "x"_a, "k"_a = 0, "Zeros above the k-th diagonal of the last two axes.");
  module.def("triu", &triu, "x"_a, "k"_a = 0, "Zeros below the k-th diagonal of the last two axes.");
}

void bind_evaluation(nb::module_& module) {
  module.def(
      "eval", [](const nb::args& arguments) { without_gil([arrays = to_arrays("eval", arguments)] { eval(arrays); }); },
      nb::sig("def eval(*arrays: Array | collections.abc.Sequence[Array]) -> None"),
      "Starts computing the arrays. Those given together can share kernels.");
  module.def(
      "explain",
      [](const nb::args& arguments) {
        return without_gil([arrays = to_arrays("explain", arguments)] { return explain(arrays); });
      },
      nb::sig("def explain(*arrays: Array | collections.abc.Sequence[Array]) -> Explanation"),
      "The kernels that `eval` would run now. Runs and compiles nothing.");
}

}  // namespace

void bind_functions(nb::module_& module) {
  bind_elementwise(module);
  bind_manipulation(module);
  bind_arranging(module);
  bind_evaluation(module);
}

}  // namespace isobit::python
