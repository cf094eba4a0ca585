#include "bindings.h"
#include "bridge/lang.h"

namespace isobit::python {
namespace {

DType dtype_of(nb::handle type) {
  return nb::isinstance<Array>(type) ? nb::cast<const Array&>(type).dtype() : DTypeLike{type};
}

bool is_of_kind(DType dtype, nb::handle kind) {
  if (nb::isinstance<nb::str>(kind) && !to_dtype(kind)) return isdtype(dtype, nb::cast<std::string_view>(kind));
  if (!nb::isinstance<nb::tuple>(kind)) return dtype == DTypeLike{kind};
  bool is_any = false;
  for (const nb::handle each : kind) is_any = is_of_kind(dtype, each) || is_any;
  return is_any;
}

nb::object equals_dtype(nb::handle self, nb::handle other) {
  if (self.type().is(other.type())) return nb::bool_(self.is(other));
  const std::optional<DType> dtype = other.is_none() ? std::nullopt : to_dtype(other);
  if (!dtype) return nb::not_implemented();
  return nb::bool_(nb::cast<DType>(self) == *dtype);
}

DType promoted(const nb::args& arguments) {
  std::vector<DType> dtypes;
  std::vector<Scalar> scalars;
  for (const nb::handle argument : arguments) {
    if (const auto scalar = to_scalar(argument)) {
      scalars.push_back(*scalar);
    } else if (nb::isinstance<Array>(argument)) {
      dtypes.push_back(nb::cast<Array>(argument).dtype());
    } else if (const std::optional<DType> dtype = to_dtype(argument)) {
      dtypes.push_back(*dtype);
    } else {
      throw TypeError(std::string("result_type: takes arrays, dtypes and numbers, not ") +
                      nb::inst_name(argument).c_str());
    }
  }
  return bridge::common_dtype("result_type", dtypes, scalars);
}

void bind_limits(nb::module_& module) {
  nb::class_<FloatInfo>(module, "_FloatInfo")
      .def_ro("bits", &FloatInfo::bits)
      .def_ro("eps", &FloatInfo::eps)
      .def_ro("max", &FloatInfo::max)
      .def_ro("min", &FloatInfo::min)
      .def_ro("smallest_normal", &FloatInfo::smallest_normal)
      .def_ro("tiny", &FloatInfo::smallest_normal)
      .def_ro("dtype", &FloatInfo::dtype)
      .def("__repr__", [](const FloatInfo& self) {
        return nb::str("finfo(eps={}, max={}, smallest_normal={}, dtype={})")
            .format(self.eps, self.max, self.smallest_normal, self.dtype);
      });
  nb::class_<IntegerInfo>(module, "_IntegerInfo")
      .def_ro("bits", &IntegerInfo::bits)
      .def_ro("max", &IntegerInfo::max)
      .def_ro("min", &IntegerInfo::min)
      .def_ro("dtype", &IntegerInfo::dtype)
      .def("__repr__", [](const IntegerInfo& self) {
        return nb::str("iinfo(min={}, max={}, dtype={})").format(self.min, self.max, self.dtype);
      });
  module.def(
      "finfo", [](nb::handle type) { return finfo(dtype_of(type)); }, "type"_a,
      "The limits of a float dtype, or of an array's: bits, eps, max, min and smallest_normal.");
  module.def(
      "iinfo", [](nb::handle type) { return iinfo(dtype_of(type)); }, "type"_a,
      "The limits of an integer dtype, or of an array's: bits, max and min.");
}

/// What the package needs to choose the floats of a kernel.
void bind_precision(nb::module_& module) {
  using In = Late<lang::Value>;
  module.def("_has_float64", &lang::has_float64)
      .def("_is_provisional", [](In x) { return lang::is_provisional(x); })
      .def("_provisional", [](In x) { return lang::provisional(x); })
      .def("_fill_dtype", [](In x) { return lang::fill_dtype(x); });
}

}  // namespace

void bind_dtypes(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType", "The type of an array's elements.");
  for (const DType dtype : all_dtypes) dtypes.value(std::string(name(dtype)).c_str(), dtype);
  dtypes.def_prop_ro("itemsize", &itemsize, "Bytes per element.")
      .def("__eq__", &equals_dtype, "other"_a.none(), nb::sig("def __eq__(self, other: object, /) -> builtins.bool"))
      .def_prop_ro("__numpy_dtype__",
                   [](DType dtype) { return nb::module_::import_("isobit._dtypes").attr("numpy_dtype")(dtype); })
      .def(
          "__call__",
          [](DType dtype, nb::handle x) {
            if (PyLong_CheckExact(x.ptr()) && isdtype(dtype, "integral"))
              asarray(*to_scalar(x), Placement{dtype, Device("cpu")});
            return nb::borrow<nb::any>(nb::module_::import_("isobit").attr("astype")(x, dtype));
          },
          "x"_a,
          "Casts an array or a number, as `astype` does. A Python integer that does not fit is an OverflowError.")
      .def("__str__", &name)
      .def("__repr__", [](DType dtype) { return "isobit." + std::string(name(dtype)); });

  module.def(
      "default_dtype", [] { return default_dtype(); },
      "The float that a result has when no array or argument names one.");
  module.def(
      "set_default_dtype", [](DTypeLike dtype) { set_default_dtype(dtype); }, "dtype"_a,
      "Makes float32 or float64 the default float, for every thread. Complex numbers have parts of it.");
  module.def("result_type", &promoted, "The dtype that arrays, dtypes and numbers promote to.");
  module.def(
      "can_cast", [](nb::handle from, DTypeLike to) { return can_cast(dtype_of(from), to); }, "from_"_a, "to"_a,
      "Whether a dtype, or an array's, promotes to another of its own kind.");
  module.def(
      "isdtype", [](DTypeLike dtype, nb::handle kind) { return is_of_kind(dtype, kind); }, "dtype"_a, "kind"_a,
      "Whether a dtype is another, or of a kind such as 'integral' or 'real floating', or any of a tuple of those.");
  bind_limits(module);
  bind_precision(module);
}

}  // namespace isobit::python
