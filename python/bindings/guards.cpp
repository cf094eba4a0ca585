#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "updates.h"

// The parts of isobit/_captures that run at each call, or at each call of a Python function during a trace.
namespace isobit::python {
namespace {

enum class Expect : std::uint8_t {
  anything,  // it is only the way to other values
  equal,     // this object, or one that `_is_equal` takes for it
  type,      // any object of this type, other than those at the other such places
  alias,     // the object that was read with this number
  constant,  // an array with this version
  input,     // any array, which is the trace's input of this number
  unused,    // any array, on whose elements nothing depends
};

/// Reads again what a function has read from outside, and compares it with what was there.
class Guards {
 public:
  using Expected = std::tuple<Expect, nb::object>;

  Guards(nb::object missing, nb::object is_equal) : missing_(std::move(missing)), is_equal_(std::move(is_equal)) {}

  /// Values are numbered in the order of reading, from 1, since 0 is the one that a check is given. A read is
  /// `reader(value of owner, *arguments)`, with no such value if `owner` is -1. If that raises, it gives `missing`.
  void add(int owner, nb::object reader, const nb::tuple& arguments, bool is_iterable,
           const std::vector<Expected>& expected) {
    std::vector<nb::object> all;
    for (const nb::handle argument : arguments) all.push_back(nb::borrow(argument));
    reads_.push_back({owner, std::move(reader), std::move(all), is_iterable, static_cast<int>(expected.size())});
    for (const auto& [kind, what] : expected) {
      Value& value = values_.emplace_back(Value{kind});
      if (kind == Expect::constant) {
        value.version = nb::cast<const Array::Version&>(what);
      } else if (kind == Expect::equal || kind == Expect::type) {
        value.object = what;
      } else if (kind != Expect::anything) {
        value.number = nb::cast<int>(what);
        if (kind != Expect::alias) input_count_ = std::max(input_count_, value.number + 1);
      }
    }
  }

  /// Returns the inputs if nothing has changed, and the call updates no array that the trace depends on.
  std::optional<nb::list> check(nb::handle given, const nb::list& updated) const {
    std::vector<nb::object> found;
    if (!read_all(given, updated, found, nullptr) || !are_distinct(found)) return std::nullopt;
    nb::list inputs;
    if (input_count_ == 0) return inputs;
    for (int i = 0; i < input_count_; ++i) inputs.append(nb::none());
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (values_[i].kind >= Expect::input) inputs[values_[i].number] = found[i];
    }
    return inputs;
  }

  /// The arrays that are now where the trace has inputs, and those where it has other constants.
  std::tuple<nb::list, nb::list> changed_arrays(const nb::list& updated) const {
    std::vector<nb::object> found;
    nb::list changed;
    read_all(nb::none(), updated, found, &changed);
    nb::list inputs;
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (values_[i].kind >= Expect::input && found[i].is_valid()) inputs.append(found[i]);
    }
    return {inputs, changed};
  }

  /// A function's closure may hold its own compiled form, and so these guards. The collector must see that cycle.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    const Guards& guards = *nb::inst_ptr<Guards>(self);
    for (const Read& read : guards.reads_) {
      Py_VISIT(read.reader.ptr());
      for (const nb::object& argument : read.arguments) Py_VISIT(argument.ptr());
    }
    for (const Value& value : guards.values_) Py_VISIT(value.object.ptr());
    return 0;
  }

 private:
  struct Read {
    int owner;
    nb::object reader;
    std::vector<nb::object> arguments;
    bool is_iterable;
    int count;
  };
  struct Value {
    Expect kind;
    nb::object object{};
    Array::Version version{};
    int number = 0;
  };

  /// A value that is not as expected stays null in `found`. With `changed`, the reading goes on after one.
  bool read_all(nb::handle given, const nb::list& updated, std::vector<nb::object>& found, nb::list* changed) const {
    found.resize(values_.size());
    found[0] = nb::borrow(given);
    int first = 1;
    for (const Read& read : reads_) {
      const int end = first + read.count;
      int number = std::exchange(first, end);
      if (read.owner >= 0 && !found[read.owner].is_valid()) continue;
      const auto take = [&](nb::object now) {
        if (number == end) return false;
        const bool fits = is_expected(values_[number], now, found, updated);
        if (fits) {
          found[number] = std::move(now);
        } else if (changed != nullptr && values_[number].kind >= Expect::constant && nb::isinstance<Array>(now)) {
          changed->append(now);
        }
        ++number;
        return fits || changed != nullptr;
      };
      nb::object result = call(read, found);
      const bool fits = read.is_iterable ? take_each(result, take) : take(std::move(result));
      if ((!fits || number != end) && changed == nullptr) return false;
    }
    return true;
  }

  nb::object call(const Read& read, const std::vector<nb::object>& found) const {
    SmallVector<PyObject*> arguments;
    if (read.owner >= 0) arguments.push_back(found[read.owner].ptr());
    for (const nb::object& argument : read.arguments) arguments.push_back(argument.ptr());
    nb::object result = nb::steal(PyObject_Vectorcall(read.reader.ptr(), arguments.data(), arguments.size(), nullptr));
    if (result.is_valid()) return result;
    forget_error();
    return missing_;
  }

  static bool take_each(const nb::object& items, const auto& take) {
    const nb::object iterator = nb::steal(PyObject_GetIter(items.ptr()));
    while (const PyObject* item = iterator.is_valid() ? PyIter_Next(iterator.ptr()) : nullptr) {
      if (!take(nb::steal(item))) return false;
    }
    if (PyErr_Occurred() == nullptr) return true;
    forget_error();
    return false;
  }

  static void forget_error() {
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
    PyErr_Clear();
  }

  bool is_expected(const Value& value, const nb::object& now, const std::vector<nb::object>& found,
                   const nb::list& updated) const {
    switch (value.kind) {
      case Expect::anything: return true;
      case Expect::equal: return now.is(value.object) || is_equal_(now, value.object).is(Py_True);
      case Expect::type: return now.type().is(value.object);
      case Expect::alias: return now.is(found[value.number]);
      default: break;
    }
    static const nb::handle array_type = nb::type<Array>();
    if (!now.type().is(array_type)) return false;
    if (value.kind == Expect::unused) return true;
    for (const nb::handle x : updated) {
      if (x.is(now)) return false;
    }
    return value.kind == Expect::input || nb::inst_ptr<Array>(now)->has_version(value.version);
  }

  /// Objects that were two must still be, or `is` would have another answer.
  bool are_distinct(const std::vector<nb::object>& found) const {
    SmallVector<PyObject*> objects;
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (values_[i].kind == Expect::type) objects.push_back(found[i].ptr());
    }
    std::ranges::sort(objects);
    return std::ranges::adjacent_find(objects) == objects.end();
  }

  nb::object missing_;
  nb::object is_equal_;
  std::vector<Read> reads_;
  std::vector<Value> values_{{Expect::anything}};
  int input_count_ = 0;
};

/// Stands in for the thread's profiler, to learn which Python functions run.
class CallWatcher {
 public:
  explicit CallWatcher(nb::callable on_new_code)
      : on_new_code_(std::move(on_new_code)),
        outer_(PyThreadState_Get()->c_profilefunc),
        outer_argument_(nb::borrow(PyThreadState_Get()->c_profileobj)) {
    PyEval_SetProfile(on_event, nb::capsule(this).ptr());
  }
  ~CallWatcher() { PyEval_SetProfile(outer_, outer_argument_.ptr()); }
  CallWatcher(const CallWatcher&) = delete;
  CallWatcher& operator=(const CallWatcher&) = delete;

  /// Python reports no calls inside a debugger's own hook, nor once another profiler has taken over.
  static bool sees_calls() {
    return PyThreadState_Get()->tracing == 0 && PyThreadState_Get()->c_profilefunc == on_event;
  }

 private:
  struct Known {
    nb::object code;
    bool hides_its_calls;
  };

  static int on_event(PyObject* capsule, PyFrameObject* frame, int event, PyObject* /*argument*/) try {
    if (event != PyTrace_CALL && event != PyTrace_RETURN) return 0;
    auto& self = *static_cast<CallWatcher*>(PyCapsule_GetPointer(capsule, nullptr));
    if (event == PyTrace_RETURN && frame == self.hiding_) self.hiding_ = nullptr;
    if (event == PyTrace_CALL && self.hiding_ == nullptr) self.enter(frame);
    return 0;
  } catch (nb::python_error& error) {
    error.restore();
    return -1;
  }

  void enter(PyFrameObject* frame) {
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    auto found = known_.find(code.ptr());
    if (found == known_.end()) {
      const bool hides = on_new_code_(nb::handle(reinterpret_cast<PyObject*>(frame))).is(Py_True);
      found = known_.emplace(code.ptr(), Known{code, hides}).first;
    }
    if (found->second.hides_its_calls) hiding_ = frame;
  }

  nb::callable on_new_code_;
  Py_tracefunc outer_;
  nb::object outer_argument_;
  std::unordered_map<PyObject*, Known> known_;
  const PyFrameObject* hiding_ = nullptr;
};

}  // namespace

void bind_guards(nb::module_& module) {
  nb::enum_<Expect>(module, "_Expect")
      .value("anything", Expect::anything)
      .value("equal", Expect::equal)
      .value("type", Expect::type)
      .value("alias", Expect::alias)
      .value("constant", Expect::constant)
      .value("input", Expect::input)
      .value("unused", Expect::unused);
  nb::class_<Array::Version>(module, "_Version")
      .def("__init__", [](Array::Version* self, const Array& x) { new (self) Array::Version(x.version()); })
      .def("is_of", [](const Array::Version& self, const Array& x) { return x.has_version(self); });
  static const std::array<PyType_Slot, 2> slots{{{Py_tp_traverse, reinterpret_cast<void*>(&Guards::traverse)}, {}}};
  nb::class_<Guards>(module, "_Guards", nb::type_slots(slots.data()))
      .def(nb::init<nb::object, nb::object>())
      .def("add", &Guards::add)
      .def("check", &Guards::check, "given"_a.none(), "updated"_a)
      .def("changed_arrays", &Guards::changed_arrays);
  module.def(
      "_watch_calls",
      [](const nb::callable& function, nb::callable on_new_code) {
        const CallWatcher watcher(std::move(on_new_code));
        const auto result = nb::borrow<nb::any>(function());
        return std::tuple(result, CallWatcher::sees_calls());
      },
      "Calls the function, and gives `on_new_code` the first frame of each code object that runs. If that returns "
      "True, "
      "the calls inside such frames are left out. Gives the result, and whether the calls could be seen.");
}

}  // namespace isobit::python
