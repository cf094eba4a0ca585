#include "torch_calls.h"

#include <algorithm>
#include <bit>

#include "bridge/program.h"

namespace isobit::python {
namespace {

/// What a key has before each argument. An address is never this small.
enum Tag : std::uint8_t { a_tensor, same_tensor, a_list, an_int, a_float, a_complex, a_string, a_device, a_generator };

struct TensorNames {
  PyObject* shape = PyUnicode_InternFromString("shape");
  PyObject* stride = PyUnicode_InternFromString("stride");
  PyObject* dtype = PyUnicode_InternFromString("dtype");
  PyObject* device = PyUnicode_InternFromString("device");
  PyObject* data_ptr = PyUnicode_InternFromString("data_ptr");
  PyObject* is_conj = PyUnicode_InternFromString("is_conj");
  PyObject* is_neg = PyUnicode_InternFromString("is_neg");
};

const TensorNames& names() {
  static const TensorNames all;
  return all;
}

bool is_a(PyObject* object, nb::handle type) {
  return PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

}  // namespace

const Torch& Torch::get() {
  // It has no guard, which could be held while an import gives up the GIL.
  static const Torch* found = nullptr;
  if (found == nullptr) found = new Torch;
  return *found;
}

std::uintptr_t address_of(nb::handle tensor) {
  const nb::object address = nb::steal(PyObject_CallMethodNoArgs(tensor.ptr(), names().data_ptr));
  if (!address.is_valid()) throw nb::python_error();
  return PyLong_AsSize_t(address.ptr());
}

TorchCall::TorchCall(nb::handle op) {
  constexpr std::size_t usual_size = 512;
  key.reserve(usual_size);
  append(op.ptr());
  append(Torch::get().default_dtype().ptr());
}

bool TorchCall::add(nb::handle args, nb::handle kwargs) {
  bool is_described = add_items(args.ptr());
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; is_described && !kwargs.is_none() && PyDict_Next(kwargs.ptr(), &at, &name, &value) != 0;)
    is_described = add(name) && add(value);
  // PyTorch raises for what a tensor does not have, such as the address of a sparse one.
  if (PyErr_Occurred() == nullptr) return is_described;
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  PyErr_Clear();
  return false;
}

bool TorchCall::add_items(PyObject* sequence) {
  const std::span items(PySequence_Fast_ITEMS(sequence), PySequence_Fast_GET_SIZE(sequence));
  append(a_list);
  append(std::ssize(items));
  return std::ranges::all_of(items, [&](PyObject* item) { return add(item); });
}

bool TorchCall::add(PyObject* argument) {
  const Torch& torch = Torch::get();
  if (is_a(argument, torch.tensor)) return add_tensor(argument);
  if (PyList_Check(argument) || PyTuple_Check(argument)) return add_items(argument);
  const auto is_its_type = [&](const nb::object& type) { return is_a(argument, type); };
  if (PyLong_CheckExact(argument)) {
    append(an_int);
    numbers.push_back(argument);
    return PyLong_AsLongLong(argument) != -1 || PyErr_Occurred() == nullptr;
  }
  if (PyFloat_CheckExact(argument) || is_a(argument, torch.generator)) {
    append(PyFloat_CheckExact(argument) ? a_float : a_generator);
    numbers.push_back(argument);
  } else if (argument == Py_None || PyBool_Check(argument) || std::ranges::any_of(torch.enumerations, is_its_type)) {
    append(argument);
  } else if (is_a(argument, torch.device)) {
    // The hash is made of the type and the index, without loss.
    const Py_hash_t device = PyObject_Hash(argument);
    append(a_device);
    append(device);
    if (device == torch.any_gpu) append(nb::cast<std::int64_t>(torch.current_gpu()));
  } else if (PyUnicode_CheckExact(argument)) {
    const auto text = nb::cast<std::string_view>(nb::handle(argument));
    append(a_string);
    append(std::ssize(text));
    key += text;
  } else if (PyComplex_CheckExact(argument)) {
    append(a_complex);
    append(std::bit_cast<std::int64_t>(PyComplex_RealAsDouble(argument)));
    append(std::bit_cast<std::int64_t>(PyComplex_ImagAsDouble(argument)));
  } else {
    return false;
  }
  return true;
}

bool TorchCall::add_tensor(PyObject* tensor) {
  constexpr int most_searched = 16;
  const auto searched = std::span(tensors).first(std::min(length(tensors), most_searched));
  int position = static_cast<int>(std::ranges::find(searched, tensor) - searched.begin());
  if (position == most_searched) position = positions_.try_emplace(tensor, length(tensors)).first->second;
  if (position < length(tensors)) {
    append(same_tensor);
    append(position);
    return true;
  }

  const auto attribute = [&](PyObject* name) {
    return nb::steal(PyErr_Occurred() == nullptr ? PyObject_GetAttr(tensor, name) : nullptr);
  };
  const auto call = [&](PyObject* name) {
    return nb::steal(PyErr_Occurred() == nullptr ? PyObject_CallMethodNoArgs(tensor, name) : nullptr);
  };
  const nb::object data = call(names().data_ptr);
  const nb::object shape = attribute(names().shape);
  const nb::object strides = call(names().stride);
  const nb::object dtype = attribute(names().dtype);
  const nb::object device = attribute(names().device);
  const nb::object is_conj = call(names().is_conj);
  const nb::object is_neg = call(names().is_neg);
  if (PyErr_Occurred() != nullptr) return false;

  const std::uintptr_t address = PyLong_AsSize_t(data.ptr());
  tensors.push_back(tensor);
  addresses.push_back(address);
  append(a_tensor);
  append(dtype.ptr());
  append(PyObject_Hash(device.ptr()));
  // A tensor whose storage has been freed has no address.
  append(static_cast<std::int64_t>(address % bridge::Program::alignment) << 3 | int{address == 0} << 2 |
         int{is_conj.is(Py_True)} << 1 | int{is_neg.is(Py_True)});
  append(PyTuple_GET_SIZE(shape.ptr()));
  for (const nb::object& sizes : {shape, strides}) {
    for (const nb::handle size : nb::borrow<nb::tuple>(sizes)) append(PyLong_AsLongLong(size.ptr()));
  }
  return PyErr_Occurred() == nullptr;
}

bool TorchCall::fix(const std::vector<int>& positions) {
  return std::ranges::all_of(positions, [&](int position) {
    PyObject* const number = numbers[position];
    append(position);
    if (PyLong_CheckExact(number)) append(PyLong_AsLongLong(number));
    if (PyFloat_CheckExact(number)) append(std::bit_cast<std::int64_t>(PyFloat_AS_DOUBLE(number)));
    return PyLong_CheckExact(number) || PyFloat_CheckExact(number);
  });
}

}  // namespace isobit::python
