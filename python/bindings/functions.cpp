#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>

#include "bindings.h"

namespace isobit::python {
namespace {

using Sizes = std::variant<std::int64_t, Shape>;
using MaybeDType = std::optional<DType>;
using MaybeDevice = std::optional<DeviceLike>;

Shape to_shape(const Sizes& sizes) {
  const auto* one = std::get_if<std::int64_t>(&sizes);
  return one != nullptr ? Shape{*one} : std::get<Shape>(sizes);
}

bool is_nested(nb::handle object) { return nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object); }

/// Appends the numbers of nested lists in row-major order. False if anything else is among them.
bool flatten(nb::handle object, const Shape& shape, std::size_t axis, std::vector<Scalar>& values) {
  if (!is_nested(object)) {
    const auto scalar = to_scalar(object);
    if (!scalar) return false;
    values.push_back(*scalar);
  }
  if (is_nested(object) ? axis == shape.size() || std::cmp_not_equal(nb::len(object), shape[axis])
                        : axis < shape.size()) {
    throw ValueError("asarray: the nested sequences differ in length along axis " + std::to_string(axis) +
                     "; pad them to one shape");
  }
  if (axis == shape.size()) return true;
  for (const nb::handle part : object) {
    if (!flatten(part, shape, axis + 1, values)) return false;
  }
  return true;
}

std::optional<Array> from_nested(nb::handle object, MaybeDType dtype, const MaybeDevice& device) {
  Shape shape;
  for (nb::object first = nb::borrow(object); is_nested(first); first = first[0]) {
    if (shape.size() == max_rank)
      throw ValueError("asarray: the nesting is past the limit of " + std::to_string(max_rank) + " dimensions");
    if (shape.emplace_back(nb::len(first)) == 0) break;
  }
  std::vector<Scalar> values;
  if (!flatten(object, shape, 0, values)) return std::nullopt;
  return from_scalars(values, shape, {dtype, to_device(device)});
}

std::vector<Array> to_arrays(const char* op, const nb::args& arguments) {
  std::vector<Array> arrays;
  for (const nb::handle argument : arguments) {
    if (!nb::isinstance<Array>(argument)) {
      throw TypeError(std::string(op) + ": takes isobit arrays, not " + nb::inst_name(argument).c_str() +
                      "; unpack a sequence with *");
    }
    arrays.push_back(nb::cast<Array>(argument));
  }
  return arrays;
}

/// Defines a function whose last arguments are `*, dtype=None, device=None`.
void def_placed(nb::module_& module, const char* name, const char* summary, auto function, const auto&... leading) {
  module.def(name, function, leading..., nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(), summary);
}

void bind_creation(nb::module_& module) {
  using Bytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  module.def(
      "_from_bytes",
      [](const Bytes& bytes, const Shape& shape, DType dtype, const MaybeDevice& device) {
        return without_gil([&] {
          return from_bytes(std::as_bytes(std::span(bytes.data(), bytes.size())), shape, dtype, to_device(device));
        });
      },
      "data"_a, "shape"_a, "dtype"_a, "device"_a.none());
  module.def("_from_nested", &from_nested, "obj"_a.none(), "dtype"_a.none(), "device"_a.none());

  const auto shaped = [](Array (*make)(const Shape&, const Placement&)) {
    return [make](const Sizes& shape, MaybeDType dtype, const MaybeDevice& device) {
      return make(to_shape(shape), {dtype, to_device(device)});
    };
  };
  const auto alike = [](Array (*make)(const Array&, const Placement&)) {
    return [make](const Array& x, MaybeDType dtype, const MaybeDevice& device) {
      return make(x, {dtype, to_device(device)});
    };
  };
  def_placed(module, "zeros", "An array of zeros, float32 by default.", shaped(zeros), "shape"_a);
  def_placed(module, "ones", "An array of ones, float32 by default.", shaped(ones), "shape"_a);
  def_placed(module, "empty", "Zeros: uninitialised memory would differ from run to run.", shaped(empty), "shape"_a);
  def_placed(module, "zeros_like", "Zeros with the shape, dtype and device of x.", alike(zeros_like), "x"_a);
  def_placed(module, "ones_like", "Ones with the shape, dtype and device of x.", alike(ones_like), "x"_a);
  def_placed(module, "empty_like", "The same as zeros_like.", alike(empty_like), "x"_a);
  def_placed(
      module, "full", "An array of one value.",
      [](const Sizes& shape, Scalar value, MaybeDType dtype, const MaybeDevice& device) {
        return full(to_shape(shape), value, {dtype, to_device(device)});
      },
      "shape"_a, "fill_value"_a);
  def_placed(
      module, "full_like", "One value, with the shape, dtype and device of x.",
      [](const Array& x, Scalar value, MaybeDType dtype, const MaybeDevice& device) {
        return full_like(x, value, {dtype, to_device(device)});
      },
      "x"_a, "fill_value"_a);
  def_placed(
      module, "arange", "start, start + step, ... up to but without stop.",
      [](Scalar start, std::optional<Scalar> stop, Scalar step, MaybeDType dtype, const MaybeDevice& device) {
        return arange(stop ? start : Scalar(0), stop.value_or(start), step, {dtype, to_device(device)});
      },
      "start"_a, "stop"_a = nb::none(), "step"_a = 1);
  def_placed(
      module, "eye", "Ones on the k-th diagonal, zeros elsewhere.",
      [](std::int64_t rows, std::optional<std::int64_t> columns, std::int64_t k, MaybeDType dtype,
         const MaybeDevice& device) { return eye(rows, columns, k, {dtype, to_device(device)}); },
      "n_rows"_a, "n_cols"_a = nb::none(), "k"_a = 0);
  module.def(
      "linspace",
      [](double start, double stop, std::int64_t count, MaybeDType dtype, const MaybeDevice& device, bool endpoint) {
        return linspace(start, stop, count, endpoint, {dtype, to_device(device)});
      },
      "start"_a, "stop"_a, "num"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(), "endpoint"_a = true,
      "num evenly spaced values.");
}

void bind_elementwise(nb::module_& module) {
  for (const detail::ElementwiseInfo& info : detail::elementwise_ops()) {
    const char* op = info.name;
    using In = const Operand&;
    if (info.arity == 1) module.def(op, [op](const Array& x) { return detail::apply(op, {x}); }, info.summary);
    if (info.arity == 2) module.def(op, [op](In a, In b) { return detail::apply(op, {a, b}); }, info.summary);
    if (info.arity == 3) module.def(op, [op](In a, In b, In c) { return detail::apply(op, {a, b, c}); }, info.summary);
  }
  module.def(
      "astype",
      [](const Array& x, DType dtype, bool /*copy*/, const MaybeDevice& device) {
        return asarray(x, {dtype, to_device(device)});
      },
      "x"_a, "dtype"_a, nb::kw_only(), "copy"_a = true, "device"_a = nb::none(),
      "Casts: rounds once to a float, truncates and saturates from float to integer, and wraps between integers.");
  module.def(
      "result_type",
      [](const nb::args& arguments) {
        std::vector<DType> dtypes;
        std::vector<Scalar> scalars;
        for (const nb::handle argument : arguments) {
          if (const auto scalar = to_scalar(argument)) {
            scalars.push_back(*scalar);
          } else if (nb::isinstance<Array>(argument)) {
            dtypes.push_back(nb::cast<Array>(argument).dtype());
          } else if (!nb::try_cast(argument, dtypes.emplace_back())) {
            throw TypeError(std::string("result_type: takes arrays, dtypes and numbers, not ") +
                            nb::inst_name(argument).c_str());
          }
        }
        return detail::common_dtype("result_type", dtypes, scalars);
      },
      "The dtype that arrays, dtypes and numbers promote to.");
}

void bind_reductions(nb::module_& module) {
  using MaybeAxes = std::optional<Sizes>;
  const auto to_axes = [](const MaybeAxes& axis) {
    return axis ? ReducedAxes(to_shape(*axis)) : ReducedAxes(all_axes);
  };
  module.def(
      "sum",
      [=](const Array& x, const MaybeAxes& axis, MaybeDType dtype, bool keepdims) {
        return sum(x, to_axes(axis), {keepdims, dtype});
      },
      "x"_a, "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(), "keepdims"_a = false,
      "Adds in the tree order. Bool and integers give int64, or uint64 if unsigned.");
  module.def(
      "max", [=](const Array& x, const MaybeAxes& axis, bool keepdims) { return max(x, to_axes(axis), {keepdims}); },
      "x"_a, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false,
      "The greatest element. NaN wins, and -0 < +0.");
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
  module.def("permute_dims", &permute_dims, "x"_a, "axes"_a, "A view with the axes in this order.");
  module.def("matrix_transpose", &matrix_transpose, "x"_a, "A view with the last two axes swapped.");
  module.def("broadcast_to", with_sizes(broadcast_to), "x"_a, "shape"_a,
             "A view that repeats x along new axes and axes of size 1.");
  module.def("expand_dims", with_sizes(expand_dims), "x"_a, "axis"_a = 0, "A view with axes of size 1 added.");
  module.def("squeeze", with_sizes(squeeze), "x"_a, "axis"_a, "A view without these axes of size 1.");
  module.def(
      "broadcast_arrays",
      [](const nb::args& arrays) {
        return nb::typed<nb::tuple, Array, nb::ellipsis>(
            nb::tuple(nb::cast(broadcast_arrays(to_arrays("broadcast_arrays", arrays)))));
      },
      "Views of the arrays, all of one shape.");
}

void bind_evaluation(nb::module_& module) {
  module.def(
      "eval", [](const nb::args& arguments) { without_gil([arrays = to_arrays("eval", arguments)] { eval(arrays); }); },
      nb::sig("def eval(*arrays: Array) -> None"),
      "Starts computing the arrays. Those given together can share kernels.");
  module.def(
      "explain", [](const nb::args& arguments) { return explain(to_arrays("explain", arguments)); },
      nb::sig("def explain(*arrays: Array) -> Explanation"),
      "The kernels that `eval` would run now. Runs and compiles nothing.");
  module.def(
      "load",
      [](const std::filesystem::path& path, const MaybeDevice& device) {
        return without_gil([&] { return load(path, to_device(device)); });
      },
      "path"_a, nb::kw_only(), "device"_a = nb::none(), "Reads a .npy file.");
  module.def(
      "save",
      [](const std::filesystem::path& path, const Array& array) { without_gil([&, x = array] { save(path, x); }); },
      "path"_a, "x"_a, "Writes a .npy file at exactly this path. It appears whole or not at all.");
}

}  // namespace

void bind_functions(nb::module_& module) {
  bind_creation(module);
  bind_elementwise(module);
  bind_reductions(module);
  bind_manipulation(module);
  bind_evaluation(module);
}

}  // namespace isobit::python
