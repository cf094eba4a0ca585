#include <unordered_map>
#include <unordered_set>

#include "bridge/elements.h"
#include "updates.h"

// The quick halves of the checks that a store can be seen. isobit/_lost_stores has the halves that look at frames.
namespace isobit::python {
namespace {

/// The row that each unfinished iterator gave last. The GIL guards it.
std::unordered_set<const PyObject*>& current_rows() {
  static auto* const rows = new std::unordered_set<const PyObject*>;
  return *rows;
}

/// What indexing or iterating over an array gave, until it is updated.
struct Part {
  Array::Version version;
  Array::Version of_whole;
  /// A thread pool took it from the array, and only passes it to a task.
  bool is_pooled;
};

/// The key is the value's address, which its version keeps from being reused. The GIL guards the map.
std::unordered_map<const void*, Part>& parts() {
  static auto* const all = new std::unordered_map<const void*, Part>;
  return *all;
}

const Part* find_part(const Array& x) {
  // A loop reads elements too quickly to have each noted.
  static const Part element{{}, {}, false};
  if (x.origin() == Array::Origin::snapshot || x.size() == 0) return nullptr;
  const auto found = parts().find(&x.impl());
  return found != parts().end() ? &found->second : bridge::is_read_element(x) ? &element : nullptr;
}

void add_part(const Array& whole, const Array& part, bool is_pooled) {
  if (&part.impl() == &whole.impl()) return;
  // Leaving as much room as is in use keeps the sweeps rare.
  static std::size_t room = 0;
  if (parts().size() >= room) {
    std::erase_if(parts(), [](const auto& each) { return each.second.version.expired(); });
    room = 2 * parts().size() + 4;
  }
  const Part* outer = find_part(whole);
  parts().try_emplace(&part.impl(),
                      Part{part.version(), outer != nullptr ? outer->of_whole : whole.version(), is_pooled});
}

/// Whether it is a view, or was gathered from an array that somebody still holds.
bool is_part(const Array& x) {
  const Part* part = find_part(x);
  return (part != nullptr && !part->of_whole.expired()) || bridge::is_view(x);
}

bool is_row(const PyObject* x) { return !current_rows().empty() && current_rows().contains(x); }

bool is_called_by_pool() {
  PyObject* const globals = PyEval_GetGlobals();
  PyObject* const module = globals != nullptr ? PyDict_GetItemString(globals, "__name__") : nullptr;
  return module != nullptr && PyUnicode_Check(module) &&
         (PyUnicode_CompareWithASCIIString(module, "concurrent.futures._base") == 0 ||
          PyUnicode_CompareWithASCIIString(module, "multiprocessing.pool") == 0);
}

void require_use_after_update(nb::handle x, Py_ssize_t references) {
  // Importing may give up the GIL, which a static's initializer must not.
  static nb::handle check;
  if (!check.is_valid())
    check =
        nb::object(nb::module_::import_("isobit._lost_stores.temporaries").attr("require_use_after_update")).release();
  check(x, references);
}

class Rows {
 public:
  Rows(Array x, bool is_reversed) : x_(std::move(x)), is_reversed_(is_reversed) {}
  ~Rows() { let_go(); }
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;

  nb::typed<nb::object, Array> next() {
    let_go();
    if (given_ == x_.dim(0)) throw nb::stop_iteration();
    row_ = nb::cast(x_[is_reversed_ ? x_.dim(0) - 1 - given_ : given_]);
    ++given_;
    add_part(x_, *nb::inst_ptr<Array>(row_), is_pooled_);
    current_rows().insert(row_.ptr());
    return nb::borrow<nb::typed<nb::object, Array>>(row_);
  }

 private:
  void let_go() {
    current_rows().erase(row_.ptr());
    row_.reset();
  }

  Array x_;
  bool is_reversed_;
  bool is_pooled_ = is_called_by_pool();
  std::int64_t given_ = 0;
  nb::object row_;
};

/// Whether it is an instance of a class written in Python, or a namespace.
bool is_plain_object(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  return PyObject_IS_GC(object) != 0 && (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) != 0 ||
                                         std::string_view(type->tp_name) == "types.SimpleNamespace");
}

/// Adds the argument if it is an array, or else the arrays that it alone holds.
void add_candidates(PyObject* argument, Py_ssize_t references, bool by_keyword, nb::list& candidates) {
  const auto add_item = [&](PyObject* part) {
    if (Py_REFCNT(part) == 1) add_candidates(part, references, by_keyword, candidates);
  };
  if (nb::isinstance<Array>(argument)) {
    candidates.append(nb::make_tuple(nb::handle(argument), references, by_keyword));
  } else if (PyTuple_Check(argument) || PyList_Check(argument)) {
    for (PyObject* part : std::span(PySequence_Fast_ITEMS(argument), PySequence_Fast_GET_SIZE(argument)))
      add_item(part);
  } else if (PyDict_Check(argument)) {
    PyObject* part = nullptr;
    for (Py_ssize_t place = 0; PyDict_Next(argument, &place, nullptr, &part) != 0;) add_item(part);
  } else if (is_plain_object(argument)) {
    std::vector<PyObject*> parts;
    const visitproc collect = [](PyObject* part, void* all) {
      static_cast<std::vector<PyObject*>*>(all)->push_back(part);
      return 0;
    };
    Py_TYPE(argument)->tp_traverse(argument, collect, &parts);
    for (PyObject* part : parts) add_item(part);
  }
}

nb::list few_references(const nb::tuple& arguments, const nb::dict& keywords, Py_ssize_t most, Py_ssize_t most_named) {
  nb::list candidates;
  const auto add = [&](PyObject* argument, bool by_keyword) {
    if (Py_REFCNT(argument) <= (by_keyword ? most_named : most) || is_row(argument) ||
        (nb::isinstance<Array>(argument) && find_part(*nb::inst_ptr<Array>(argument)) != nullptr))
      add_candidates(argument, Py_REFCNT(argument), by_keyword, candidates);
  };
  for (const nb::handle argument : arguments) add(argument.ptr(), false);
  PyObject* argument = nullptr;
  for (Py_ssize_t place = 0; PyDict_Next(keywords.ptr(), &place, nullptr, &argument) != 0;) add(argument, true);
  return candidates;
}

}  // namespace

void note_part(const Array& whole, const Array& part) { add_part(whole, part, false); }

Array noted_view(const Array& x, Array view) {
  if (find_part(x) != nullptr) note_part(x, view);
  return view;
}

bool is_plain_target(nb::handle x) {
  return !is_temporary(x) && !is_row(x.ptr()) && find_part(*nb::inst_ptr<Array>(x)) == nullptr;
}

void require_visible_update(nb::handle x) {
  const Array& array = *nb::inst_ptr<Array>(x);
  // One reference is the running statement's. From Python 3.14 on it may be borrowed, and too high a count is safe.
  const Py_ssize_t references = Py_REFCNT(x.ptr()) - (PY_VERSION_HEX >= 0x030E0000 ? 0 : 1);
  if (!is_row(x.ptr()) && (is_temporary(x) || find_part(array) == nullptr || !is_part(array))) return;
  require_use_after_update(x, references);
}

void require_visible_update(std::string_view function, std::string_view argument, nb::handle x,
                            const IsTemporary& is_temporary) {
  const Array& array = *nb::inst_ptr<Array>(x);
  if (is_temporary && (is_row(x.ptr()) || is_part(array)) && nb::cast<bool>((*is_temporary)(x)))
    bridge::refuse_lost_store(function, argument, array);
}

nb::typed<nb::iterator, Array> iterate_rows(const Array& x, bool is_reversed) {
  return nb::borrow<nb::typed<nb::iterator, Array>>(nb::cast(new Rows(x, is_reversed), nb::rv_policy::take_ownership));
}

void bind_lost_stores(nb::module_& module) {
  nb::class_<Rows>(module, "_Rows")
      .def("__iter__", [](nb::handle self) { return nb::borrow<nb::typed<nb::iterator, Array>>(self); })
      .def("__next__", &Rows::next);
  module.def("_few_references", &few_references,
             nb::sig("def _few_references(arguments: tuple[object, ...], keywords: dict[str, typing.Any], most: int, "
                     "most_named: int, /) -> list[tuple[Array, int, bool]]"),
             "The arrays among a call's arguments that may be temporaries, each with its argument's count of "
             "references, and whether that is a keyword's.");
  module.def("_is_part", &is_part);
  module.def("_is_row", [](nb::handle x) { return is_row(x.ptr()); });
  module.def("_is_pooled", [](const Array& x) {
    const Part* part = find_part(x);
    return part != nullptr && part->is_pooled;
  });
  module.def("_refuse_lost_store", &bridge::refuse_lost_store);
  module.def(
      "_require_visible_update",
      nb::overload_cast<std::string_view, std::string_view, nb::handle, const IsTemporary&>(&require_visible_update),
      "function"_a, "argument"_a, "x"_a, "is_temporary"_a.none());
}

}  // namespace isobit::python
