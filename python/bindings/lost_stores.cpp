#include <unordered_set>

#include "updates.h"

// The quick halves of the checks that a store can be seen. isobit/_temporaries.py has the halves that look at frames.
namespace isobit::python {
namespace {

/// The row that each unfinished iterator gave last. The GIL guards it.
std::unordered_set<const PyObject*>& current_rows() {
  static auto* const rows = new std::unordered_set<const PyObject*>;
  return *rows;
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
  std::int64_t given_ = 0;
  nb::object row_;
};

/// Adds the argument if it is an array, or else the arrays that it alone holds.
void add_candidates(PyObject* argument, Py_ssize_t references, bool by_keyword, nb::list& candidates) {
  const auto add_part = [&](PyObject* part) {
    if (Py_REFCNT(part) == 1) add_candidates(part, references, by_keyword, candidates);
  };
  if (nb::isinstance<Array>(argument)) {
    candidates.append(nb::make_tuple(nb::handle(argument), references, by_keyword));
  } else if (PyTuple_Check(argument) || PyList_Check(argument)) {
    for (PyObject* part : std::span(PySequence_Fast_ITEMS(argument), PySequence_Fast_GET_SIZE(argument)))
      add_part(part);
  } else if (PyDict_Check(argument)) {
    PyObject* part = nullptr;
    for (Py_ssize_t place = 0; PyDict_Next(argument, &place, nullptr, &part) != 0;) add_part(part);
  }
}

nb::list few_references(const nb::tuple& arguments, const nb::dict& keywords, Py_ssize_t most, Py_ssize_t most_named) {
  nb::list candidates;
  for (const nb::handle argument : arguments) {
    if (Py_REFCNT(argument.ptr()) <= most) add_candidates(argument.ptr(), Py_REFCNT(argument.ptr()), false, candidates);
  }
  PyObject* argument = nullptr;
  for (Py_ssize_t place = 0; PyDict_Next(keywords.ptr(), &place, nullptr, &argument) != 0;) {
    if (Py_REFCNT(argument) <= most_named) add_candidates(argument, Py_REFCNT(argument), true, candidates);
  }
  return candidates;
}

}  // namespace

void require_visible_update(nb::handle x) {
  if (!current_rows().empty() && current_rows().contains(x.ptr()))
    nb::module_::import_("isobit._temporaries").attr("require_row_is_used")(x);
}

void require_visible_update(std::string_view function, std::string_view argument, nb::handle x,
                            const IsTemporary& is_temporary) {
  require_visible_update(x);
  const Array& array = *nb::inst_ptr<Array>(x);
  if (is_temporary && detail::is_view(array) && nb::cast<bool>((*is_temporary)(x)))
    detail::refuse_lost_store(function, argument, array);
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
  module.def("_is_view", &detail::is_view);
  module.def("_refuse_lost_store", &detail::refuse_lost_store);
  module.def(
      "_require_visible_update",
      nb::overload_cast<std::string_view, std::string_view, nb::handle, const IsTemporary&>(&require_visible_update),
      "function"_a, "argument"_a, "x"_a, "is_temporary"_a.none());
}

}  // namespace isobit::python
