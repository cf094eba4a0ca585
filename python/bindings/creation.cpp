#include <nanobind/ndarray.h>

#include <utility>

#include "bindings.h"

namespace isobit::python {
namespace {

/// Appends the numbers of nested lists in row-major order. Returns false if any is not a plain Python number.
bool flatten(nb::handle object, const Shape& shape, std::size_t axis, std::vector<Scalar>& values) {
  if (!is_nested(object)) {
    const auto scalar = to_scalar(object);
    if (!scalar || is_numpy_scalar(object)) return false;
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

/// Calls `fill` with a number, or with an array, which may have to be computed and moved.
Array filled(nb::handle value, const Placement& placement, const auto& fill) {
  if (const auto number = to_scalar(value)) return fill(*number, placement);
  const nb::object asarray = nb::module_::import_("isobit").attr("asarray");
  const auto array = nb::cast<Array>(asarray(value, "dtype"_a = placement.dtype, "device"_a = placement.device));
  return without_gil([&] { return fill(array, placement); });
}

/// Defines a function whose last arguments are `dtype=None, *, device=None`.
void def_placed(nb::module_& module, const char* name, const char* summary, auto function, const auto&... leading) {
  module.def(name, function, leading..., "dtype"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(), summary);
}

}  // namespace

void bind_creation(nb::module_& module) {
  using Bytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  module.def(
      "_from_bytes",
      [](const Bytes& bytes, const Shape& shape, DType own, MaybeDType dtype, const MaybeDevice& device) {
        const std::optional<DType> wanted = dtype;
        return without_gil([&] {
          return detail::cast_from_bytes(std::as_bytes(std::span(bytes.data(), bytes.size())), shape, own,
                                         {wanted, to_device(device)});
        });
      },
      "data"_a, "shape"_a, "own"_a, "dtype"_a.none(), "device"_a.none());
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
  def_placed(module, "zeros", "An array of zeros.", shaped(zeros), "shape"_a);
  def_placed(module, "ones", "An array of ones.", shaped(ones), "shape"_a);
  def_placed(module, "empty", "Zeros: uninitialised memory would differ from run to run.", shaped(empty), "shape"_a);
  def_placed(module, "zeros_like", "Zeros with the shape, dtype and device of x.", alike(zeros_like), "x"_a);
  def_placed(module, "ones_like", "Ones with the shape, dtype and device of x.", alike(ones_like), "x"_a);
  def_placed(module, "empty_like", "The same as zeros_like.", alike(empty_like), "x"_a);
  def_placed(
      module, "full", "An array of one value: a number, or an array of no axes.",
      [](const Sizes& shape, nb::handle value, MaybeDType dtype, const MaybeDevice& device) {
        return filled(value, {dtype, to_device(device)},
                      [&](const auto&... rest) { return full(to_shape(shape), rest...); });
      },
      "shape"_a, "fill_value"_a);
  def_placed(
      module, "full_like", "One value, with the shape, dtype and device of x.",
      [](const Array& x, nb::handle value, MaybeDType dtype, const MaybeDevice& device) {
        const Placement placement{dtype ? DType(*dtype) : x.dtype(), to_device(device).value_or(x.device())};
        return filled(value, placement, [x](const auto&... rest) { return full_like(x, rest...); });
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
      [](const Scalar& start, const Scalar& stop, std::int64_t count, MaybeDType dtype, const MaybeDevice& device,
         bool endpoint) { return linspace(start, stop, count, endpoint, {dtype, to_device(device)}); },
      "start"_a, "stop"_a, "num"_a = 50, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "endpoint"_a = true, "num evenly spaced values.");
}

}  // namespace isobit::python
