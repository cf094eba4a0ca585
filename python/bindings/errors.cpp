#include <cstring>

#include "bindings.h"

namespace isobit::python {
namespace {

struct OwnErrors {
  nb::handle axis;
  nb::handle device;
  nb::handle race;
  nb::handle linalg;
};

nb::handle define_error(nb::module_& module, const std::string& name, const char* summary, nb::handle second_base) {
  const nb::tuple bases = nb::make_tuple(nb::handle(PyExc_ValueError), second_base);
  const std::string qualified = nb::cast<std::string>(module.attr("__name__")) + "." + name;
  const nb::handle type = PyErr_NewExceptionWithDoc(qualified.c_str(), summary, bases.ptr(), nullptr);
  module.attr(name.c_str()) = type;
  return type;
}

/// A message may hold a path, which need not be UTF-8.
nb::object message_of(const std::exception& error) { return nb::steal(PyUnicode_DecodeFSDefault(error.what())); }

void translate(const std::exception_ptr& thrown, void* payload) {
  const auto& own = *static_cast<const OwnErrors*>(payload);
  const auto raise = [](nb::handle type, const Error& error) { PyErr_SetObject(type.ptr(), message_of(error).ptr()); };
  try {
    std::rethrow_exception(thrown);
  } catch (const AxisError& error) {
    raise(own.axis, error);
  } catch (const DeviceError& error) {
    raise(own.device, error);
  } catch (const RaceError& error) {
    raise(own.race, error);
  } catch (const linalg::LinAlgError& error) {
    raise(own.linalg, error);
  } catch (const ValueError& error) {
    raise(PyExc_ValueError, error);
  } catch (const TypeError& error) {
    raise(PyExc_TypeError, error);
  } catch (const IndexError& error) {
    raise(PyExc_IndexError, error);
  } catch (const OverflowError& error) {
    raise(PyExc_OverflowError, error);
  } catch (const OutOfMemoryError& error) {
    raise(PyExc_MemoryError, error);
  } catch (const FileError& error) {
    // Given the number, OSError becomes FileNotFoundError and the like.
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code.value(), message_of(error)).ptr());
  }
}

}  // namespace

void bind_errors(nb::module_& module) {
  static OwnErrors own;
  own.axis = define_error(module, "AxisError", "An axis is out of range or repeated.", PyExc_IndexError);
  own.device = define_error(module, "DeviceError",
                            "A device is unknown, missing or failing, or operands are on different devices.",
                            PyExc_RuntimeError);
  own.race =
      define_error(module, "RaceError", "A kernel's tile programs pass a variable to each other.", PyExc_RuntimeError);
  own.linalg = PyErr_NewExceptionWithDoc((nb::cast<std::string>(module.attr("__name__")) + ".LinAlgError").c_str(),
                                         "A matrix is singular, is not positive definite, or has the wrong shape.",
                                         PyExc_ValueError, nullptr);
  module.attr("LinAlgError") = own.linalg;
  nb::register_exception_translator(translate, &own);
}

}  // namespace isobit::python
