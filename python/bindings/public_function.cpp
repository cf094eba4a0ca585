#include <Python.h>
#include <structmember.h>

#include <array>

#include "bindings.h"
#include "bridge/trace.h"

// Users call each public function through one of these objects. A call that succeeds passes straight through, with no
// frame and no reference of its own. One that fails for its arguments goes to isobit/_calls.
namespace isobit::python {
namespace {

struct PublicFunction {
  PyObject base;
  vectorcallfunc call;
  PyObject* target;
  PyObject* attributes;
  PyObject* weak_references;
};

PublicFunction& as_function(PyObject* self) { return *reinterpret_cast<PublicFunction*>(self); }

/// Runs work for a slot of the type, which may not throw.
PyObject* in_slot(const auto& work) {
  try {
    return work().release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  }
}

/// Python gives the call's result after all, or the error to raise. Raising it here adds no frames to its traceback.
nb::object recover_call(PyObject* self, PyObject* const* values, Py_ssize_t positional, PyObject* keyword_names) {
  nb::python_error error;
  nb::list arguments;
  for (Py_ssize_t i = 0; i < positional; ++i) arguments.append(nb::handle(values[i]));
  const nb::dict keywords;
  for (Py_ssize_t i = 0; keyword_names != nullptr && i < PyTuple_GET_SIZE(keyword_names); ++i)
    keywords[nb::handle(PyTuple_GET_ITEM(keyword_names, i))] = nb::handle(values[positional + i]);
  const nb::object recover = nb::module_::import_("isobit._calls.recovery").attr("recover");
  nb::object outcome = recover(nb::handle(self), error.value(), arguments, keywords);
  if (outcome.is(error.value())) {
    error.restore();
  } else if (PyExceptionInstance_Check(outcome.ptr())) {
    PyErr_SetObject(outcome.type().ptr(), outcome.ptr());
  } else {
    return outcome;
  }
  return {};
}

PyObject* call_function(PyObject* self, PyObject* const* arguments, std::size_t count, PyObject* keyword_names) {
  PyObject* const result = PyObject_Vectorcall(as_function(self).target, arguments, count, keyword_names);
  if (result != nullptr) return result;
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0 && PyErr_ExceptionMatches(PyExc_AttributeError) == 0) return nullptr;
  return in_slot([&] { return recover_call(self, arguments, PyVectorcall_NARGS(count), keyword_names); });
}

PyObject* bind_function_to(PyObject* self, PyObject* instance, PyObject* /*owner*/) {
  return instance == nullptr || instance == Py_None ? Py_NewRef(self) : PyMethod_New(self, instance);
}

/// It equals its target, so a table that has either one as a key finds both.
PyObject* compare_function(PyObject* self, PyObject* other, int op) {
  if (op != Py_EQ && op != Py_NE) return Py_NewRef(Py_NotImplemented);
  const PyObject* const theirs = Py_TYPE(other) == Py_TYPE(self) ? as_function(other).target : other;
  return PyBool_FromLong(static_cast<long>((as_function(self).target == theirs) == (op == Py_EQ)));
}

Py_hash_t hash_function(PyObject* self) { return PyObject_Hash(as_function(self).target); }

PyObject* describe_function(PyObject* self) {
  return in_slot([function = nb::handle(self)] {
    return nb::str("<function {}.{}>").format(function.attr("__module__"), function.attr("__qualname__"));
  });
}

PyObject* signature_of_function(PyObject* self, void* /*closure*/) {
  return in_slot([&] {
    return nb::module_::import_("isobit._calls.signatures").attr("signature_of")(nb::handle(as_function(self).target));
  });
}

/// A pickle has just its name.
PyObject* reduce_function(PyObject* self, PyObject* /*nothing*/) {
  return PyObject_GetAttrString(self, "__qualname__");
}

int traverse_function(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(as_function(self).target);
  Py_VISIT(as_function(self).attributes);
  return 0;
}

void free_function(PyObject* self) {
  PyObject_GC_UnTrack(self);
  PyObject_ClearWeakRefs(self);
  Py_XDECREF(as_function(self).target);
  Py_XDECREF(as_function(self).attributes);
  PyTypeObject* const type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

PyTypeObject* make_function_type() {
  static std::array members{
      PyMemberDef{"__vectorcalloffset__", T_PYSSIZET, offsetof(PublicFunction, call), READONLY, nullptr},
      PyMemberDef{"__dictoffset__", T_PYSSIZET, offsetof(PublicFunction, attributes), READONLY, nullptr},
      PyMemberDef{"__weaklistoffset__", T_PYSSIZET, offsetof(PublicFunction, weak_references), READONLY, nullptr},
      PyMemberDef{"__wrapped__", T_OBJECT, offsetof(PublicFunction, target), READONLY, nullptr}, PyMemberDef{}};
  static std::array properties{PyGetSetDef{"__signature__", signature_of_function, nullptr, nullptr, nullptr},
                               PyGetSetDef{}};
  static std::array methods{PyMethodDef{"__reduce__", reduce_function, METH_NOARGS, nullptr}, PyMethodDef{}};
  const auto slot = [](int number, auto* value) { return PyType_Slot{number, reinterpret_cast<void*>(value)}; };
  std::array slots{slot(Py_tp_members, members.data()),
                   slot(Py_tp_getset, properties.data()),
                   slot(Py_tp_methods, methods.data()),
                   slot(Py_tp_call, PyVectorcall_Call),
                   slot(Py_tp_descr_get, bind_function_to),
                   slot(Py_tp_richcompare, compare_function),
                   slot(Py_tp_hash, hash_function),
                   slot(Py_tp_repr, describe_function),
                   slot(Py_tp_traverse, traverse_function),
                   slot(Py_tp_dealloc, free_function),
                   PyType_Slot{}};
  constexpr unsigned flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                             Py_TPFLAGS_METHOD_DESCRIPTOR | Py_TPFLAGS_IMMUTABLETYPE |
                             Py_TPFLAGS_DISALLOW_INSTANTIATION;
  PyType_Spec spec{"isobit.function", sizeof(PublicFunction), 0, flags, slots.data()};
  PyObject* const type = PyType_FromSpec(&spec);
  if (type == nullptr) throw nb::python_error();
  return reinterpret_cast<PyTypeObject*>(type);
}

}  // namespace

void bind_public_function(nb::module_& module) {
  module.def("_public_function", [type = make_function_type()](nb::handle target) {
    auto function = nb::steal<nb::any>(PyType_GenericAlloc(type, 0));
    if (!function.is_valid()) throw nb::python_error();
    as_function(function.ptr()).call = call_function;
    as_function(function.ptr()).target = target.inc_ref().ptr();
    return function;
  });
  module.def(
      "_construct_through_init",
      [](const nb::type_object& type) { reinterpret_cast<PyTypeObject*>(type.ptr())->tp_vectorcall = nullptr; },
      "Makes a bound class call whatever its `__init__` is now, as other classes do.");
  module.def("_outside_trace", [](const nb::callable& function) {
    nb::object result;
    bridge::outside_trace([&] { result = function(); });
    return nb::borrow<nb::any>(result);
  });
}

}  // namespace isobit::python
