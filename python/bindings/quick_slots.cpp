#include <array>
#include <exception>

#include "bridge/elements.h"
#include "updates.h"

// Finding a method by its name and trying its overloads costs as much as an op on a few elements does. So the type's
// slots for operators and indexing deal with the plainest operands themselves, and call the methods for all others.
namespace isobit::python {
namespace {

PyTypeObject* array_type = nullptr;
binaryfunc general_get_item = nullptr;
objobjargproc general_set_item = nullptr;
richcmpfunc general_compare = nullptr;

Array* as_plain_array(PyObject* object) {
  return Py_TYPE(object) == array_type && nb::inst_ready(object) ? nb::inst_ptr<Array>(object) : nullptr;
}

std::optional<std::int64_t> as_plain_integer(PyObject* object) {
  if (!PyLong_CheckExact(object)) return std::nullopt;
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0 ? std::optional(value) : std::nullopt;
}

bool read_plain_operand(PyObject* object, Operand& operand) {
  if (const Array* array = as_plain_array(object)) {
    operand = *array;
  } else if (PyFloat_CheckExact(object)) {
    operand = Scalar(PyFloat_AS_DOUBLE(object));
  } else if (const std::optional<std::int64_t> integer = as_plain_integer(object)) {
    operand = Scalar(*integer);
  } else {
    return false;
  }
  return true;
}

bool read_plain_indices(PyObject* key, Shape& at) {
  const std::span parts =
      PyTuple_CheckExact(key) ? std::span(PySequence_Fast_ITEMS(key), PyTuple_GET_SIZE(key)) : std::span(&key, 1);
  for (PyObject* part : parts) {
    const std::optional<std::int64_t> index = as_plain_integer(part);
    if (!index) return false;
    at.push_back(*index);
  }
  return true;
}

PyObject* to_object(Array&& x) {
  nb::object object = nb::inst_alloc(reinterpret_cast<PyObject*>(array_type));
  new (nb::inst_ptr<Array>(object)) Array(std::move(x));
  nb::inst_mark_ready(object);
  return object.release().ptr();
}

/// Sets Python's error for the exception that is being handled. Only a bound function applies the translators.
void set_current_error() noexcept try {
  nb::cpp_function([thrown = std::current_exception()] { std::rethrow_exception(thrown); })();
} catch (nb::python_error& error) {
  error.restore();
} catch (...) {
  PyErr_NoMemory();
}

/// Null unless both operands are plain.
PyObject* apply_to_plain(const math::ElementwiseOp& op, PyObject* left, PyObject* right) {
  const Array* const a = as_plain_array(left);
  const Array* const b = as_plain_array(right);
  if (a != nullptr && b != nullptr) {
    if (std::optional<Array> known = bridge::fold_elements(op, *a, *b)) return to_object(*std::move(known));
  }
  std::array<Operand, 2> operands;
  if (!read_plain_operand(left, operands[0]) || !read_plain_operand(right, operands[1])) return nullptr;
  return to_object(launched([&] { return bridge::apply(op, operands); }));
}

struct Operator {
  binaryfunc PyNumberMethods::* slot;
  binaryfunc PyNumberMethods::* in_place_slot;
  const char* op;
  const char* method;
  const char* reflected;
};
constexpr std::array quick_operators{
    Operator{&PyNumberMethods::nb_add, &PyNumberMethods::nb_inplace_add, "add", "__add__", "__radd__"},
    Operator{&PyNumberMethods::nb_subtract, &PyNumberMethods::nb_inplace_subtract, "subtract", "__sub__", "__rsub__"},
    Operator{&PyNumberMethods::nb_multiply, &PyNumberMethods::nb_inplace_multiply, "multiply", "__mul__", "__rmul__"},
    Operator{&PyNumberMethods::nb_true_divide, &PyNumberMethods::nb_inplace_true_divide, "divide", "__truediv__",
             "__rtruediv__"},
};

template <int number>
PyObject* operate(PyObject* left, PyObject* right) noexcept try {
  constexpr const Operator& own = quick_operators[number];
  static const math::ElementwiseOp& op = bridge::find_op(own.op);
  if (PyObject* const result = apply_to_plain(op, left, right)) return result;
  const bool is_forward = PyObject_TypeCheck(left, array_type) != 0;
  return PyObject_CallMethod(is_forward ? left : right, is_forward ? own.method : own.reflected, "(O)",
                             is_forward ? right : left);
} catch (...) {
  set_current_error();
  return nullptr;
}

std::array<binaryfunc, quick_operators.size()> general_in_place{};

/// It takes the middle step of `x[i] += v`.
template <int number>
PyObject* operate_in_place(PyObject* self, PyObject* other) noexcept try {
  static const math::ElementwiseOp& op = bridge::find_op(quick_operators[number].op);
  Array* const part = as_plain_array(self);
  if (std::array<Operand, 2> operands; part != nullptr && is_temporary(self) && bridge::is_read_element(*part) &&
                                       UpdateLock::are_none() && read_plain_operand(other, operands[1])) {
    operands[0] = *part;
    Array result = launched([&] { return bridge::apply(op, operands); });
    if (result.ndim() == 0 && result.dtype() == part->dtype()) {
      const Array::Version before = part->version();
      before_update(*part);
      *part = std::move(result);
      augmented::note_op(before, *part, quick_operators[number].op, operands[1]);
      return nb::handle(self).inc_ref().ptr();
    }
  }
  return general_in_place[number](self, other);
} catch (...) {
  set_current_error();
  return nullptr;
}

template <int number>
void install_operator(PyNumberMethods& slots) {
  slots.*quick_operators[number].slot = operate<number>;
  general_in_place[number] = std::exchange(slots.*quick_operators[number].in_place_slot, operate_in_place<number>);
  if constexpr (number > 0) install_operator<number - 1>(slots);
}

PyObject* compare(PyObject* self, PyObject* other, int relation) noexcept try {
  // They are in the order of Py_LT to Py_GE.
  static const std::array ops{&bridge::find_op("less"),    &bridge::find_op("less_equal"),
                              &bridge::find_op("equal"),   &bridge::find_op("not_equal"),
                              &bridge::find_op("greater"), &bridge::find_op("greater_equal")};
  PyObject* const result = apply_to_plain(*ops[relation], self, other);
  return result != nullptr ? result : general_compare(self, other, relation);
} catch (...) {
  set_current_error();
  return nullptr;
}

PyObject* get_element(PyObject* self, PyObject* key) noexcept try {
  const Array* const x = as_plain_array(self);
  if (Shape at; x != nullptr && read_plain_indices(key, at)) {
    if (std::optional<Array> element = bridge::read_element(*x, at)) {
      augmented::note_read(augmented::start_read(*x, key), *element);
      return to_object(*std::move(element));
    }
  }
  return general_get_item(self, key);
} catch (...) {
  set_current_error();
  return nullptr;
}

bool try_setting_element(PyObject* self, PyObject* key, PyObject* given) {
  Array* const x = as_plain_array(self);
  Shape at;
  Operand value;
  if (x == nullptr || !read_plain_indices(key, at) || !read_plain_operand(given, value) || !is_plain_target(self) ||
      !UpdateLock::are_none() || augmented::may_be_outdated(*x)) {
    return false;
  }
  // Nothing below gives up the GIL, so the update needs no lock.
  if (!bridge::store_element(*x, at, value)) return false;
  UpdateLock::count_update();
  augmented::forget_update();
  return true;
}

int set_element(PyObject* self, PyObject* key, PyObject* given) noexcept try {
  return given != nullptr && try_setting_element(self, key, given) ? 0 : general_set_item(self, key, given);
} catch (...) {
  set_current_error();
  return -1;
}

}  // namespace

void install_quick_slots() {
  array_type = reinterpret_cast<PyTypeObject*>(nb::type<Array>().ptr());
  general_get_item = std::exchange(array_type->tp_as_mapping->mp_subscript, get_element);
  general_set_item = std::exchange(array_type->tp_as_mapping->mp_ass_subscript, set_element);
  general_compare = std::exchange(array_type->tp_richcompare, compare);
  install_operator<quick_operators.size() - 1>(*array_type->tp_as_number);
  PyType_Modified(array_type);
}

}  // namespace isobit::python
