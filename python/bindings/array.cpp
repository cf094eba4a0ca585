#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "bridge/elements.h"
#include "updates.h"

namespace isobit::python {
namespace {

using ArrayClass = nb::class_<Array>;

/// A read-only NumPy array over the elements, as unsigned integers of their size where there are such.
nb::object wrap(HostView view, const Shape& shape, int item_bytes) {
  const void* data = view.data.get();
  const std::vector<std::size_t> sizes(shape.begin(), shape.end());
  auto owned = std::make_unique<HostView>(std::move(view));
  const nb::capsule owner(owned.get(), [](void* held) noexcept { delete static_cast<HostView*>(held); });
  const auto kind = item_bytes > 8 ? nb::dlpack::dtype_code::Complex : nb::dlpack::dtype_code::UInt;
  const nb::dlpack::dtype words{static_cast<std::uint8_t>(kind), static_cast<std::uint8_t>(8 * item_bytes), 1};
  return nb::ndarray<nb::numpy, nb::ro>(data, sizes.size(), sizes.data(), owner, owned.release()->strides.data(), words)
      .cast();
}

nb::object host_words(const Array& self, Order order) {
  return wrap(without_gil([order, x = self] { return x.to_host(order); }), self.shape(), itemsize(self.dtype()));
}

nb::object to_numpy(const Array& x, nb::handle dtype, std::optional<bool> copy) {
  if (copy == false && !x.device().is_host()) {
    throw ValueError("NumPy cannot read an array on " + x.device().name() + " without a copy; leave copy=False out");
  }
  nb::object own = nb::cast(name(x.dtype()));
  if (!detail::row_of(x.dtype()).is_in_numpy) own = nb::getattr(nb::module_::import_("ml_dtypes"), own);
  nb::object elements = host_words(x, Order::any).attr("view")(own);
  if (copy != true && dtype.is_none()) return elements;
  return nb::module_::import_("numpy").attr("array")(elements, "dtype"_a = dtype, "copy"_a = copy);
}

/// It needs no ml_dtypes, since float32 holds each value of that package's dtypes exactly.
nb::object to_plain_numpy(const Array& x) {
  return to_numpy(detail::row_of(x.dtype()).is_in_numpy ? x : astype(x, float32), nb::none(), {});
}

nb::object item(const Array& self) {
  if (const std::optional<Scalar> known = bridge::item_at_once(self)) return from_scalar(*known);
  return from_scalar(without_gil([x = self] { return x.item(); }));
}

/// Left to Python, `x == [1]` would be False, and another library's reflected operator would compute other bits.
nb::object decline(const char* op, nb::handle other) {
  if (!nb::hasattr(other, "__array__") && !is_nested(other)) return nb::not_implemented();
  throw TypeError(std::string(op) + ": cannot mix an isobit array with " + nb::inst_name(other).c_str() +
                  "; convert it with isobit.asarray");
}

/// An array operand stays in its Python object, since its value is read only once the update has its turn.
using HeldOperand = std::variant<Scalar, const Array*>;

nb::typed<nb::object, Array> apply_in_place(const char* op, nb::pointer_and_handle<Array> x, const HeldOperand& other) {
  const bool is_part = is_temporary(x.h);
  require_visible_update(x.h);
  const auto* array = std::get_if<const Array*>(&other);
  const UpdateLock lock({x.p}, array != nullptr ? UpdateLock::Arrays{*array} : UpdateLock::Arrays());
  const Operand operand = array != nullptr ? Operand(**array) : Operand(std::get<Scalar>(other));
  const Array::Version before = is_part ? x.p->version() : Array::Version();
  before_update(*x.p);
  update_in_place(op, *x.p, operand);
  if (is_part) augmented::note_op(before, *x.p, op, operand);
  return nb::borrow<nb::typed<nb::object, Array>>(x.h);
}

void bind_operator(ArrayClass& array, const std::string& method, const char* op, auto function) {
  array.def(("__" + method + "__").c_str(), function, nb::is_operator());
  array.def(("__" + method + "__").c_str(), [op](const Array&, nb::handle other) { return decline(op, other); },
            nb::is_operator());
}

void bind_operators(ArrayClass& array) {
  using Names = std::pair<const char*, const char*>;
  const auto forward = [](const char* op) {
    return [op](const Array& x, const Operand& other) { return apply_op(op, {x, other}); };
  };
  for (const auto& [method, op] : std::to_array<Names>({{"add", "add"},
                                                        {"sub", "subtract"},
                                                        {"mul", "multiply"},
                                                        {"truediv", "divide"},
                                                        {"floordiv", "floor_divide"},
                                                        {"mod", "remainder"},
                                                        {"pow", "pow"},
                                                        {"and", "bitwise_and"},
                                                        {"or", "bitwise_or"},
                                                        {"xor", "bitwise_xor"},
                                                        {"lshift", "bitwise_left_shift"},
                                                        {"rshift", "bitwise_right_shift"}})) {
    bind_operator(array, method, op, forward(op));
    bind_operator(array, std::string("r") + method, op,
                  [op = op](const Array& x, const Operand& other) { return apply_op(op, {other, x}); });
    bind_operator(array, std::string("i") + method, op, [op = op](nb::pointer_and_handle<Array> x, HeldOperand other) {
      return apply_in_place(op, x, other);
    });
  }
  for (const auto& [method, op] : std::to_array<Names>({{"eq", "equal"},
                                                        {"ne", "not_equal"},
                                                        {"lt", "less"},
                                                        {"le", "less_equal"},
                                                        {"gt", "greater"},
                                                        {"ge", "greater_equal"}})) {
    bind_operator(array, method, op, forward(op));
  }
  bind_operator(array, "matmul", "matmul",
                [](const Array& a, const Array& b) { return launched([&] { return matmul(a, b); }); });
  bind_operator(array, "rmatmul", "matmul",
                [](const Array& b, const Array& a) { return launched([&] { return matmul(a, b); }); });
  bind_operator(array, "imatmul", "matmul", [](nb::pointer_and_handle<Array> x, const Array& other) {
    return apply_in_place("matmul", x, &other);
  });
  bind_operator(array, "divmod", "divmod", [](const Array& x, const Operand& other) {
    return to_tuple(std::vector{apply_op("floor_divide", {x, other}), apply_op("remainder", {x, other})});
  });
  array.def("__neg__", [](const Array& x) { return -x; })
      .def("__pos__", [](const Array& x) { return +x; })
      .def("__abs__", [](const Array& x) { return abs(x); })
      .def("__invert__", [](const Array& x) { return ~x; });
  array.attr("__hash__") = nb::none();
  // Makes NumPy's operators defer to ours.
  array.attr("__array_priority__") = 100;
}

void bind_conversions(ArrayClass& array) {
  array
      .def("item", &item, nb::sig("def item(self) -> bool | int | float | complex"),
           "The value of an array of one element.")
      .def(
          "tolist", [](const Array& x) -> nb::any { return nb::borrow<nb::any>(to_plain_numpy(x).attr("tolist")()); },
          "Nested lists of Python numbers.")
      .def("__bool__", [](const Array& x) { return nb::bool_(item(x)); })
      .def("__int__", [](const Array& x) { return nb::int_(item(x)); })
      .def("__format__",
           [](nb::pointer_and_handle<Array> x, const nb::str& spec) {
             return nb::len(spec) == 0 ? nb::str(x.h) : nb::str(item(*x.p).attr("__format__")(spec));
           })
      .def(
          "__round__",
          [](const Array& x, std::optional<std::int64_t> digits) {
            return nb::borrow<nb::any>(item(x).attr("__round__")(*(digits ? nb::make_tuple(*digits) : nb::tuple())));
          },
          "ndigits"_a = nb::none())
      .def(
          "tobytes", [](const Array& x) { return nb::bytes(host_words(x, Order::row_major).attr("tobytes")()); },
          "The bytes of the elements, in row-major order.")
      .def("__float__", [](const Array& x) { return nb::float_(item(x)); })
      .def("__complex__", [](const Array& x) { return nb::cast<std::complex<double>>(item(x)); })
      .def("__index__",
           [](const Array& x) {
             if (x.ndim() > 0 || !isdtype(x.dtype(), "integral"))
               throw TypeError("only an integer array with no axes is an index");
             return nb::int_(item(x));
           })
      .def("__array__", &to_numpy, "dtype"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __array__(self, dtype: typing.Any = None, copy: bool | None = None) -> typing.Any"))
      .def("_row_major_words", [](const Array& x) { return nb::borrow<nb::any>(host_words(x, Order::row_major)); })
      .def("__str__", [](const Array& x) { return nb::str(to_plain_numpy(x)); })
      .def("__repr__", [](const Array& x) {
        const nb::object elements = nb::module_::import_("numpy").attr("array2string")(
            to_plain_numpy(x), "separator"_a = ", ", "prefix"_a = "Array(");
        return nb::str("Array({}, dtype={}, device='{}')").format(elements, name(x.dtype()), x.device().name());
      });
}

void bind_copying(ArrayClass& array) {
  const auto copy = [](const Array& x) { return launched([&] { return snapshot(x); }); };
  array.def("__copy__", copy)
      .def("__deepcopy__", [copy](const Array& x, nb::handle /*memo*/) { return copy(x); })
      .def("__reduce__", [](const Array& x) {
        return nb::make_tuple(nb::module_::import_("isobit._host").attr("unpickle"),
                              nb::make_tuple(host_words(x, Order::row_major).attr("tobytes")(), to_tuple(x.shape()),
                                             name(x.dtype()), x.device().name()));
      });
}

nb::any array_namespace(const Array& /*self*/, const std::optional<std::string>& version) {
  // Each version holds all of those before it.
  constexpr std::array known{"2021.12", "2022.12", "2023.12", "2024.12", "2025.12"};
  if (version && std::ranges::find(known, *version) == known.end()) {
    throw ValueError("__array_namespace__: isobit has the versions 2021.12 to 2025.12 of the standard, and not '" +
                     *version + "'");
  }
  return nb::borrow<nb::any>(nb::module_::import_("isobit"));
}

std::int64_t first_size(const Array& x) {
  if (x.ndim() == 0) throw TypeError("an array with no axes has no length and cannot be iterated; use item()");
  return x.shape()[0];
}

nb::typed<nb::iterator, Array> rows(const Array& x, bool is_reversed) {
  first_size(x);
  return iterate_rows(x, is_reversed);
}

}  // namespace

void bind_array(nb::module_& module) {
  ArrayClass array(module, "Array",
                   "An n-dimensional value. Ops record what to compute; `eval`, or reading a value, computes it.",
                   nb::pooled());
  array.def_prop_ro("shape", [](const Array& x) { return to_tuple(x.shape()); })
      .def_prop_ro(
          "strides", [](const Array& x) { return to_tuple(x.strides()); }, "In elements.")
      .def_prop_ro("ndim", &Array::ndim)
      .def_prop_ro("size", &Array::size)
      .def_prop_ro("dtype", &Array::dtype)
      .def_prop_ro("device", &Array::device)
      .def_prop_ro(
          "T", [](const Array& x) { return noted_view(x, transpose(x)); }, "The array with its axes reversed.")
      .def_prop_ro(
          "mT", [](const Array& x) { return noted_view(x, matrix_transpose(x)); },
          "The array with its last two axes swapped.")
      .def(
          "view",
          [](const Array& self, DTypeLike dtype) {
            return without_gil([x = self, to = static_cast<DType>(dtype)] { return x.view(to); });
          },
          "dtype"_a, "The same bits as another dtype. Another item size rescales the last axis.")
      .def(
          "to_device",
          [](const Array& self, const DeviceLike& device, const std::optional<Stream>& stream) {
            const OptionsScope scope({.stream = stream});
            return without_gil([&, x = self] { return x.to_device(to_device(device)); });
          },
          "device"_a, nb::kw_only(), "stream"_a = nb::none(), "The same values on another device.")
      .def("__array_namespace__", &array_namespace, nb::kw_only(), "api_version"_a = nb::none(), "The isobit module.")
      .def("__len__", &first_size)
      .def(
          "__iter__", [](const Array& x) { return rows(x, false); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[typing.Any]"))
      .def("__reversed__", [](const Array& x) { return rows(x, true); });
  bind_operators(array);
  bind_conversions(array);
  bind_copying(array);
  bind_updates(module);
}

}  // namespace isobit::python
