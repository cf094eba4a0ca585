#include "updates.h"

// NumPy's methods and properties of arrays, with its order of arguments. Each has the bits of the function that it
// calls.
namespace isobit::python {
namespace {

using Methods = nb::class_<Array>;
using MaybeAxis = std::optional<std::int64_t>;
/// `out` holds its place among NumPy's arguments, and can only be None.
using NoOut = std::nullptr_t;

Array flattened(const Array& x) { return reshape(x, {x.size()}); }

/// In NumPy this is a view of `x`, so an update of it that nobody reads is a lost store.
Array viewed(const Array& x, const auto& make) {
  Array view = launched(make);
  note_part(x, view);
  return view;
}

/// The integers of a call such as `f(2, 3)` or `f((2, 3))`.
Shape listed_sizes(const char* op, const char* what, const nb::args& given) {
  if (Sizes sizes; nb::try_cast(given.size() == 1 ? nb::handle(given[0]) : nb::handle(given), sizes))
    return to_shape(sizes);
  throw TypeError(std::string(op) + ": takes the " + what + " as integers or as one tuple of them, not " +
                  nb::repr(given).c_str());
}

Array reshaped_in_order(const char* op, const Array& x, const Shape& shape, std::string_view order,
                        std::optional<bool> copy = {}) {
  if (order == "C") return reshape(x, shape, copy);
  if (order != "F") throw ValueError(std::string(op) + ": order is 'C' or 'F', not '" + std::string(order) + "'");
  return transpose(reshape(transpose(x), std::vector(shape.rbegin(), shape.rend()), copy));
}

Axes axes_of_size_one(const Array& x) {
  Axes axes;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (x.dim(axis) == 1) axes.push_back(axis);
  }
  return axes;
}

/// An error names the method that the user called.
Array moved_axes(const char* method, const Array& x, const Axes& source, const Axes& destination) try {
  return moveaxis(x, source, destination);
} catch (const AxisError& error) {
  const std::string message = error.what();
  throw AxisError(method + message.substr(message.find(':')));
}

Array swapped_axes(const Array& x, std::int64_t a, std::int64_t b) {
  const bool is_one_axis = a == b || (std::min(a, b) < 0 && std::min(a, b) + x.ndim() == std::max(a, b));
  return is_one_axis ? moved_axes("swapaxes", x, {a}, {b}) : moved_axes("swapaxes", x, {a, b}, {b, a});
}

Array dot_product(const Array& a, const Operand& other) {
  const auto* b = std::get_if<Array>(&other);
  if (b == nullptr || a.ndim() == 0 || b->ndim() == 0) return multiply(a, other);
  return b->ndim() <= 2 ? matmul(a, *b) : tensordot(a, *b, Axes{-1}, Axes{-2});
}

/// Gives the Python object the value that `make` computes from its present one.
void replace_value(const char* op, nb::pointer_and_handle<Array> x, const auto& make) {
  if (is_temporary(x.h)) {
    throw TypeError(std::string(op) +
                    ": the array is a temporary, so nothing would change, since isobit arrays share no elements; "
                    "store to the array itself, as in x[i] = isobit.sort(x[i]) or x[i] = value");
  }
  require_visible_update(x.h);
  const UpdateLock lock(*x.p);
  before_update(*x.p);
  *x.p = without_gil([&, old = *x.p] { return make(old); });
}

void bind_reducing_methods(Methods& array) {
  using Reduce = Array (*)(const Array&, const ReducedAxes&, const ReduceOptions&);
  const auto axis = "axis"_a = nb::none();
  const auto dtype = "dtype"_a = nb::none();
  const auto out = "out"_a = nb::none();
  const auto keepdims = "keepdims"_a = false;
  const auto def_total = [&](const char* name, Reduce reduce, const char* summary) {
    array.def(
        name,
        [=](const Array& x, const MaybeAxes& axes, MaybeDType as, NoOut, bool keeps) {
          return launched([&] { return reduce(x, to_axes(axes), {keeps, as}); });
        },
        axis, dtype, out, keepdims, summary);
  };
  def_total("sum", sum, "The sum, added in a fixed order.");
  def_total("prod", prod, "The product, multiplied in a fixed order.");
  def_total("mean", mean, "The sum over the number of elements.");
  const auto def_choice = [&](const char* name, Reduce reduce, const char* summary) {
    array.def(
        name,
        [=](const Array& x, const MaybeAxes& axes, NoOut, bool keeps) {
          return launched([&] { return reduce(x, to_axes(axes), {keeps}); });
        },
        axis, out, keepdims, summary);
  };
  def_choice("max", max, "The greatest element. NaN wins.");
  def_choice("min", min, "The least element. NaN wins.");
  def_choice("argmax", argmax, "The position of the first NaN, or else of the first greatest element.");
  def_choice("argmin", argmin, "The position of the first NaN, or else of the first least element.");
  def_choice("all", all, "Whether no element is zero.");
  def_choice("any", any, "Whether some element is not zero.");
  const auto def_spread = [&](const char* name, decltype(&var) reduce, const char* summary) {
    array.def(
        name,
        [=](const Array& x, const MaybeAxes& axes, MaybeDType as, NoOut, double ddof, bool keeps) {
          return launched(
              [&] { return reduce(x, to_axes(axes), {.keepdims = keeps, .dtype = as, .correction = ddof}); });
        },
        axis, dtype, out, "ddof"_a = 0.0, keepdims, summary);
  };
  def_spread("var", var, "sum(abs(x - mean)**2) / (N - ddof).");
  def_spread("std", isobit::std, "The square root of var.");
  const auto def_scan = [&](const char* name, decltype(&cumulative_sum) scan, const char* summary) {
    array.def(
        name,
        [=](const Array& x, MaybeAxis along, MaybeDType as, NoOut) {
          return launched([&] { return scan(along ? x : flattened(x), along, {.dtype = as}); });
        },
        axis, dtype, out, summary);
  };
  def_scan("cumsum", cumulative_sum, "The cumulative sums along an axis, or of the flattened array.");
  def_scan("cumprod", cumulative_prod, "The cumulative products along an axis, or of the flattened array.");
}

void bind_shaping_methods(Methods& array) {
  const auto order = "order"_a = "C";
  array
      .def(
          "reshape",
          [](const Array& x, const nb::args& sizes, std::string_view in_order, std::optional<bool> copy) {
            if (sizes.empty()) throw TypeError("reshape: needs the shape, as in x.reshape(2, -1)");
            const Shape shape = listed_sizes("reshape", "shape", sizes);
            return viewed(x, [&] { return reshaped_in_order("reshape", x, shape, in_order, copy); });
          },
          "shape"_a, order, "copy"_a = nb::none(),
          "The elements in another shape, given as integers or as a tuple. One size may be -1.")
      .def(
          "ravel",
          [](const Array& x, std::string_view in_order) {
            return viewed(x, [&] { return reshaped_in_order("ravel", x, {x.size()}, in_order); });
          },
          order, "The elements along one axis.")
      .def(
          "flatten",
          [](const Array& x, std::string_view in_order) {
            return launched([&] { return snapshot(reshaped_in_order("flatten", x, {x.size()}, in_order)); });
          },
          order, "A copy of the elements along one axis.")
      .def(
          "transpose",
          [](const Array& x, const nb::args& axes) {
            if (axes.empty() || (axes.size() == 1 && axes[0].is_none())) return viewed(x, [&] { return transpose(x); });
            const Axes listed = listed_sizes("transpose", "axes", axes);
            return viewed(x, [&] { return permute_dims(x, listed); });
          },
          "axes"_a, "A view with the axes in this order, or reversed.")
      .def(
          "swapaxes",
          [](const Array& x, std::int64_t a, std::int64_t b) {
            return viewed(x, [&] { return swapped_axes(x, a, b); });
          },
          "axis1"_a, "axis2"_a, "A view with two axes swapped.")
      .def(
          "squeeze",
          [](const Array& x, const MaybeAxes& axes) {
            return viewed(x, [&] { return squeeze(x, axes ? to_shape(*axes) : axes_of_size_one(x)); });
          },
          "axis"_a = nb::none(), "A view without these axes of size 1, or without all such.")
      .def(
          "diagonal",
          [](const Array& x, std::int64_t offset, std::int64_t rows, std::int64_t columns) {
            return viewed(
                x, [&] { return linalg::diagonal(moved_axes("diagonal", x, {rows, columns}, {-2, -1}), offset); });
          },
          "offset"_a = 0, "axis1"_a = 0, "axis2"_a = 1, "A view of the diagonal of two axes, as the last axis.")
      .def(
          "copy", [](const Array& x) { return launched([&] { return snapshot(x); }); },
          "The same values in another object. No elements are copied until one of the two is updated.");
}

void bind_computing_methods(Methods& array) {
  const auto out = "out"_a = nb::none();
  const auto conjugate = [](const Array& x) { return apply_op("conj", {x}); };
  array.def_prop_ro(
           "itemsize", [](const Array& x) { return itemsize(x.dtype()); }, "Bytes per element.")
      .def_prop_ro(
          "nbytes", [](const Array& x) { return x.size() * itemsize(x.dtype()); }, "size * itemsize.")
      .def_prop_ro(
          "real", [](const Array& x) { return viewed(x, [&] { return real(x); }); }, "The real parts.")
      .def_prop_ro(
          "imag", [](const Array& x) { return viewed(x, [&] { return imag(x); }); }, "The imaginary parts.")
      .def("conj", conjugate, "The complex conjugates.")
      .def("conjugate", conjugate, "The same as conj.")
      .def(
          "clip",
          [](const Array& x, const std::optional<Operand>& least, const std::optional<Operand>& greatest, NoOut) {
            return launched([&] { return clip(x, least, greatest); });
          },
          "min"_a = nb::none(), "max"_a = nb::none(), out, "maximum(minimum(x, max), min).")
      .def(
          "round",
          [](const Array& x, std::int64_t decimals, NoOut) { return launched([&] { return round(x, decimals); }); },
          "decimals"_a = 0, out, "Scales by 10**decimals, rounds with ties to even, and scales back.")
      .def(
          "dot",
          [](const Array& x, const Operand& other, NoOut) { return launched([&] { return dot_product(x, other); }); },
          "other"_a, out, "The sums of products over the last axis and the other's last but one, in matmul's order.")
      .def(
          "trace",
          [](const Array& x, std::int64_t offset, std::int64_t rows, std::int64_t columns, MaybeDType dtype, NoOut) {
            return launched(
                [&] { return linalg::trace(moved_axes("trace", x, {rows, columns}, {-2, -1}), offset, dtype); });
          },
          "offset"_a = 0, "axis1"_a = 0, "axis2"_a = 1, "dtype"_a = nb::none(), out, "The sum of a diagonal.");
}

void bind_ordering_methods(Methods& array) {
  using Kind = const std::optional<std::string>&;
  array
      .def(
          "argsort",
          [](const Array& x, MaybeAxis axis, Kind, std::optional<bool> /*stable*/) {
            return launched([&] { return argsort(axis ? x : flattened(x), {axis.value_or(0)}); });
          },
          "axis"_a.none() = -1, "kind"_a = nb::none(), nb::kw_only(), "stable"_a = nb::none(),
          "The indices that sort the array. Every kind of sort is the same stable one.")
      .def(
          "sort",
          [](nb::pointer_and_handle<Array> x, std::int64_t axis, Kind, std::optional<bool> /*stable*/) {
            replace_value("sort", x, [&](const Array& old) { return sort(old, {axis}); });
          },
          "axis"_a = -1, "kind"_a = nb::none(), nb::kw_only(), "stable"_a = nb::none(),
          "Gives this array its sorted elements, as x[...] = isobit.sort(x) does.")
      .def(
          "fill",
          [](nb::pointer_and_handle<Array> x, const Operand& value) {
            replace_value("fill", x, [&](const Array& old) { return old.at({ellipsis}).set(value); });
          },
          "value"_a, "Gives every element one value, as x[...] = value does.");
}

/// These methods pass their arguments on to a function of the module, which converts them.
void bind_forwarding_methods(Methods& array, const nb::module_& module) {
  using Self = nb::pointer_and_handle<Array>;
  using Result = nb::typed<nb::object, Array>;
  const auto function = [&](const char* name) { return nb::handle(module.attr(name)); };
  array
      .def(
          "astype",
          [cast = function("astype")](Self x, DTypeLike dtype, bool copy) -> Result {
            return cast(x.h, dtype.object, "copy"_a = copy);
          },
          "dtype"_a, nb::kw_only(), "copy"_a = true, "The elements cast to a dtype, as by isobit.astype.")
      .def(
          "take",
          [take = function("take")](const Array& x, nb::handle indices, MaybeAxis axis, NoOut) -> Result {
            return take(axis ? x : flattened(x), indices, "axis"_a = axis);
          },
          "indices"_a, "axis"_a = nb::none(), "out"_a = nb::none(),
          "The elements at these indices along an axis, or of the flattened array.")
      .def(
          "repeat",
          [repeat = function("repeat")](Self x, const std::variant<Array, std::int64_t>& repeats,
                                        MaybeAxis axis) -> Result { return repeat(x.h, repeats, axis); },
          "repeats"_a, "axis"_a = nb::none(), "Repeats each element along an axis, or each of the flattened array.")
      .def(
          "searchsorted",
          [search = function("searchsorted")](Self x, nb::typed<nb::object, Operand> values, std::string_view side,
                                              const std::optional<Array>& sorter) -> Result {
            return search(x.h, values, "side"_a = side, "sorter"_a = sorter);
          },
          "v"_a, "side"_a = "left", "sorter"_a = nb::none(), "Where each of v would go in this sorted array.")
      .def(
          "nonzero", [](const Array& x) { return to_tuple(without_gil([x] { return nonzero(x); })); },
          "For each axis, the indices of the elements that are not zero.");
}

}  // namespace

void bind_methods(nb::module_& module) {
  auto array = nb::borrow<Methods>(nb::type<Array>());
  bind_reducing_methods(array);
  bind_shaping_methods(array);
  bind_computing_methods(array);
  bind_ordering_methods(array);
  bind_forwarding_methods(array, module);
}

}  // namespace isobit::python
