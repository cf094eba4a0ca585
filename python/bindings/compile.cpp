#include <nanobind/stl/set.h>

#include <algorithm>
#include <map>

#include "bridge/trace.h"
#include "updates.h"

namespace isobit::python {
namespace {

using Objects = nb::typed<nb::list, Array>;

Array& array_in(nb::handle object) { return nb::cast<Array&>(object); }

/// The objects with values from before a trace that are updated in it. One that outlives the trace was captured, and
/// no replay would update it. The others were local views.
class EarlierObjects {
 public:
  EarlierObjects() { current = this; }
  ~EarlierObjects() {
    for (const auto& [x, known] : updated_) *x = known.value;
    current = nullptr;
  }
  EarlierObjects(const EarlierObjects&) = delete;
  EarlierObjects& operator=(const EarlierObjects&) = delete;

  static inline thread_local EarlierObjects* current = nullptr;

  void add(Array& x) { updated_.try_emplace(&x, Known{nb::find(x), x}); }

  void require_local() const {
    if (std::ranges::all_of(updated_, [](const auto& each) { return Py_REFCNT(each.second.object.ptr()) == 1; }))
      return;
    throw TypeError(
        "compile: the function updates an array that it has captured, which a replay would not; pass the array as an "
        "argument");
  }

 private:
  struct Known {
    nb::object object;
    Array value;
  };

  std::map<Array*, Known> updated_;
};

/// `function` takes a list of arrays, which it may update in place, and gives another.
ArrayFunction from_python(const nb::callable& function) {
  return [&function](std::vector<Array>& arguments) {
    // The objects must be the only holders, for an update to reuse their memory.
    nb::list objects;
    for (Array& x : arguments) objects.append(std::move(x));
    EarlierObjects earlier;  // NOLINT(misc-const-correctness): updates reach it through `current`
    auto results = nb::cast<std::vector<Array>>(function(objects));
    earlier.require_local();
    arguments = nb::cast<std::vector<Array>>(objects);
    return results;
  };
}

/// Returns the results, False if the trace does not accept the arrays or the numbers, or None if the function must run.
nb::any replay(const bridge::Trace& trace, const Objects& objects, const std::vector<Scalar>& numbers) {
  if (!trace.accepts_numbers(numbers)) return nb::borrow<nb::any>(Py_False);
  UpdateLock::Arrays all;
  for (const nb::handle object : objects) all.push_back(&array_in(object));
  UpdateLock::Arrays written;
  for (const int i : trace.updated()) written.push_back(all[i]);
  const UpdateLock lock(std::move(written), all);

  std::vector<Array> arguments;
  arguments.reserve(all.size());
  for (const Array* x : all) arguments.push_back(*x);
  if (!trace.accepts(arguments)) return nb::borrow<nb::any>(Py_False);
  std::optional<std::vector<Array>> results = without_gil([&] { return trace.replay(arguments, 2, numbers); });
  if (!results) return nb::borrow<nb::any>(Py_None);
  for (const int i : trace.updated()) array_in(objects[i]) = std::move(arguments[i]);
  return nb::borrow<nb::any>(nb::cast(*std::move(results)));
}

/// Gives a captured array memory of its own, as a trace's input needs. Its values stay.
void make_input(Array& x) {
  const UpdateLock lock(x);
  x = bridge::as_input(x);
}

}  // namespace

void before_update(Array& x) {
  if (EarlierObjects::current != nullptr && bridge::predates_trace(x)) EarlierObjects::current->add(x);
}

void bind_compile(nb::module_& module) {
  bind_guards(module);
  nb::class_<VaryingNumber>(module, "_VaryingNumber")
      .def(
          "__init__",
          [](VaryingNumber* self, const Scalar& value, int number) {
            new (self) VaryingNumber{value.varying_as(number)};
          },
          "value"_a, "number"_a);
  nb::class_<bridge::Trace>(module, "_Trace")
      .def(
          "__init__",
          [](bridge::Trace* self, const nb::callable& function, const std::vector<Array>& arguments,
             const std::vector<Array>& inputs) { new (self) bridge::Trace(from_python(function), arguments, inputs); },
          "function"_a, "arguments"_a, "inputs"_a = nb::tuple())
      .def_prop_ro("updated", &bridge::Trace::updated)
      .def_prop_ro("numbers_read", &bridge::Trace::numbers_read)
      .def("uses_input", &bridge::Trace::uses_input)
      .def("has_read_input", &bridge::Trace::has_read_input)
      .def_static("make_input", &make_input)
      .def("replay", &replay)
      .def_static("is_running", &bridge::Trace::is_running)
      .def_static("signature", [](const std::vector<Array>& arguments) {
        const std::string key = bridge::signature(arguments);
        return nb::bytes(key.data(), key.size());
      });
}

}  // namespace isobit::python
