#include <cmath>

#include "bindings.h"

namespace isobit::python {
namespace {

Scalar to_integer(nb::handle object) {
  int overflow = 0;
  const std::int64_t small = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return small;
  if (std::uint64_t natural = 0; nb::try_cast(object, natural)) return natural;
  const double nearest = PyLong_AsDouble(object.ptr());
  if (PyErr_Occurred() == nullptr) {
    const nb::float_ rounded(nearest);
    const nb::object integer = nb::borrow(object);
    return Scalar::BigInteger{nearest, integer > rounded ? 1 : integer < rounded ? -1 : 0};
  }
  PyErr_Clear();
  return Scalar::BigInteger{overflow * HUGE_VAL, -overflow};
}

std::optional<Scalar> to_builtin_scalar(nb::handle object) {
  if (nb::isinstance<nb::float_>(object)) return PyFloat_AsDouble(object.ptr());
  if (nb::isinstance<nb::bool_>(object)) return object.is(Py_True);
  if (nb::isinstance<nb::int_>(object)) return to_integer(object);
  if (PyComplex_Check(object.ptr())) return nb::cast<std::complex<double>>(object);
  return std::nullopt;
}

}  // namespace

std::optional<DType> to_dtype(nb::handle object) {
  if (DType dtype{}; nb::try_cast(object, dtype, false)) return dtype;
  return nb::cast<std::optional<DType>>(nb::module_::import_("isobit._dtypes").attr("dtype_of")(object));
}

template <>
DTypeLike::operator DType() const {
  if (const std::optional<DType> dtype = to_dtype(object)) return *dtype;
  throw TypeError(std::string(nb::repr(object).c_str()) + " is not an isobit dtype; use one such as isobit.float32");
}

namespace {

Ordering named_ordering(const char* op, std::string_view name, const char* choices) {
  if (name == "tree") return Ordering::tree;
  if (name == "inner_tree") return Ordering::inner_tree;
  if (name == "hopper") return Ordering::hopper;
  if (name == "ampere") return Ordering::ampere;
  throw ValueError(std::string(op) + ": ordering is " + choices + ", not '" + std::string(name) + "'");
}

}  // namespace

Ordering to_ordering(const char* op, std::string_view name) {
  return named_ordering(op, name, "'tree' or 'inner_tree'");
}

Ordering to_matmul_ordering(const char* op, std::string_view name) {
  return named_ordering(op, name, "'tree', 'hopper' or 'ampere'");
}

Array apply_op(const char* op, std::initializer_list<Operand> operands) {
  return launched([&] { return detail::apply(op, operands); });
}

bool is_temporary(nb::handle object) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniqueReferencedTemporary(object.ptr()) != 0;
#else
  return Py_REFCNT(object.ptr()) == 1;
#endif
}

bool is_numpy_scalar(nb::handle object) {
  if (PyFloat_CheckExact(object.ptr()) || PyComplex_CheckExact(object.ptr()) || nb::isinstance<nb::int_>(object) ||
      nb::isinstance<Array>(object))
    return false;
  // Importing may give up the GIL, which a static's initializer must not.
  static nb::handle generic;
  if (!generic.is_valid()) generic = nb::object(nb::module_::import_("numpy").attr("generic")).release();
  return nb::isinstance(object, generic);
}

std::optional<Scalar> to_scalar(nb::handle object) {
  if (nb::isinstance<VaryingNumber>(object)) {
    const nb::object usable = object.attr("_for_arrays")();
    return usable.is(object) ? nb::cast<const VaryingNumber&>(object).scalar : to_builtin_scalar(usable);
  }
  // Of NumPy's scalars, only float64 and complex128 derive from Python's numbers.
  if (const auto scalar = to_builtin_scalar(object)) return is_numpy_scalar(object) ? scalar->with_64_bits() : *scalar;
  if (!is_numpy_scalar(object)) return std::nullopt;
  return to_builtin_scalar(object.attr("item")());
}

nb::object from_scalar(const Scalar& scalar) {
  return std::visit(
      []<class T>(T value) -> nb::object {
        if constexpr (std::is_same_v<T, Scalar::BigInteger>) {
          return nb::int_(nb::float_(value.nearest));
        } else {
          return nb::cast(value);
        }
      },
      scalar.value());
}

}  // namespace isobit::python
