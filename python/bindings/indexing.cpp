#include <nanobind/ndarray.h>

#include <algorithm>

#include "bridge/elements.h"
#include "threads.h"
#include "updates.h"

namespace isobit::python {
namespace {

/// Makes an array from a list, or from anything that NumPy reads.
Array from_host(nb::handle object, const Device& device, std::optional<DType> dtype = {}) {
  const nb::object asarray = nb::module_::import_("isobit").attr("asarray");
  return nb::cast<Array>(asarray(object, "dtype"_a = dtype, "device"_a = device));
}

std::optional<std::int64_t> to_position(nb::handle object) {
  if (nb::isinstance<nb::bool_>(object) || PyIndex_Check(object.ptr()) == 0) return std::nullopt;
  // A masked array with no axes is left for `to_indices` to refuse.
  if (!nb::isinstance<nb::int_>(object) && nb::hasattr(object, "mask")) return std::nullopt;
  // Clamps an integer too large to be in range.
  const std::int64_t position = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (PyErr_Occurred() == nullptr) return position;
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
  PyErr_Clear();
  return std::nullopt;
}

/// Integers stay on the host, to be checked there. A mask goes to the device.
Indices to_indices(nb::handle object, const Device& device) {
  if (nb::isinstance<Array>(object)) return nb::cast<Array>(object);
  const nb::module_ numpy = nb::module_::import_("numpy");
  const nb::object given = nb::module_::import_("isobit._host").attr("as_numpy")("index", object);
  const auto kind = nb::cast<std::string>(given.attr("dtype").attr("kind"));
  if (kind == "b") return from_host(given, device);
  const bool is_empty_list = is_nested(object) && nb::cast<std::int64_t>(given.attr("size")) == 0;
  if (kind != "i" && kind != "u" && !is_empty_list) {
    const bool is_one = nb::cast<int>(given.attr("ndim")) == 0;
    throw IndexError(
        std::string("index: an index is an integer, a slice, None, an ellipsis, or an array of integers or "
                    "of bool, not ") +
        nb::inst_name(object).c_str() +
        (is_one ? "" : " of " + nb::cast<std::string>(given.attr("dtype").attr("name"))));
  }
  using Words = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig>;
  const auto words = nb::cast<Words>(numpy.attr("ravel")(given.attr("astype")("int64", "copy"_a = false)));
  return HostIndices{{words.data(), words.data() + words.size()}, nb::cast<Shape>(given.attr("shape")), kind == "u"};
}

Index to_index(nb::handle object, const Device& device) {
  if (object.is_none()) return newaxis;
  if (object.is(nb::ellipsis())) return ellipsis;
  if (nb::isinstance<nb::slice>(object)) {
    // The bounds that stand for None are the extremes, which clamp to the same places.
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 0;
    if (PySlice_Unpack(object.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
    return Slice{start, stop, step};
  }
  if (const auto position = nb::isinstance<Array>(object) ? std::nullopt : to_position(object)) return *position;
  return std::visit([](auto indices) { return Index(std::move(indices)); }, to_indices(object, device));
}

std::vector<Index> to_index_list(nb::handle key, const Device& device) {
  const nb::tuple parts = nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  bridge::check_index_count("index", parts.size());
  std::vector<Index> indices;
  for (const nb::handle part : parts) indices.push_back(to_index(part, device));
  return indices;
}

Array read_part(const Array& x, const std::vector<Index>& indices) {
  // Only an array can make it wait, and giving the lock up costs as much as taking a view.
  const auto is_array = [](const Index& index) {
    return std::holds_alternative<Array>(index) || std::holds_alternative<HostIndices>(index);
  };
  return std::ranges::any_of(indices, is_array) ? without_gil([&] { return x[indices]; }) : x[indices];
}

Array get_item(const Array& self, nb::handle key) {
  const std::vector<Index> indices = to_index_list(key, self.device());
  augmented::Read read = augmented::start_read(self, key);
  Array part = read_part(Array(self), indices);
  augmented::note_read(std::move(read), part);
  note_part(self, part);
  return part;
}

using Method = Array (Places::*)(const Operand&) const;

Operand to_values(nb::handle given, const Array& target) {
  if (Operand values; nb::try_cast(given, values)) return values;
  // They go straight to the target's dtype: none is rounded twice, and the device need not have their own.
  return from_host(given, target.device(), target.dtype());
}

Array updated(const Places& picked, Method method, const Operand& values) {
  return without_gil([&] { return (picked.*method)(values); });
}

/// Where the store is made, if its indices are checked later.
std::string location_of(const std::vector<Index>& indices) {
  const auto is_on_device = [](const Index& index) { return std::holds_alternative<Array>(index); };
  return std::ranges::any_of(indices, is_on_device) ? calling_line() : "";
}

void set_item(nb::pointer_and_handle<Array> x, nb::handle key, nb::handle given) {
  if (is_temporary(x.h)) {
    throw TypeError(
        "store: it goes to a temporary, and so would change nothing, since isobit arrays share no elements; index the "
        "array itself, as in x[i, j] = v for x[i][j] = v, or use copy_to for shared memory");
  }
  require_visible_update(x.h);
  // Converting may run any Python code, so it comes before the lock.
  std::optional<augmented::Update> augmentation = augmented::take_update(*x.p, key, given);
  std::vector<Index> indices = to_index_list(key, x.p->device());
  std::string location = location_of(indices);
  const Array* array = nb::isinstance<Array>(given) ? nb::inst_ptr<Array>(given) : nullptr;
  Operand values = array == nullptr ? to_values(given, *x.p) : Operand();

  const UpdateLock lock({x.p}, array != nullptr ? UpdateLock::Arrays{array} : UpdateLock::Arrays());
  if (augmentation && augmentation->is_outdated(*x.p)) {
    Array part = read_part(*x.p, indices);
    update_in_place(augmentation->op, part, augmentation->operand);
    values = std::move(part);
  } else if (array != nullptr) {
    values = *array;
  }
  augmentation.reset();
  before_update(*x.p);
  if (bridge::awaits_small_stores(*x.p)) without_gil([own = *x.p] { eval({own}); });
  if (bridge::store_at_once(*x.p, indices, values)) return;
  *x.p = updated({*x.p, std::move(indices), std::move(location)}, &Places::set, values);
}

/// What `x.at` gives.
struct Indexer {
  Array array;
};

void bind_stores(nb::module_& module, nb::class_<Array>& array) {
  nb::class_<Places> picked(module, "_Places", "Some elements of an array. Each method gives a new array.");
  const auto def = [&](const char* name, Method method, const char* summary) {
    picked.def(
        name,
        [method](const Places& self, nb::handle values) {
          return updated(self, method, to_values(values, self.array));
        },
        "values"_a, summary);
  };
  def("set", &Places::set, "The array with these elements replaced. Of several values for one, the last wins.");
  def("add", &Places::add, "The array with the values added one at a time, in row-major order of the indices.");
  def("multiply", &Places::multiply, "The array with these elements multiplied by each of their values in turn.");
  def("min", &Places::min, "The array with each of these elements replaced by the least of it and its values.");
  def("max", &Places::max, "The array with each of these elements replaced by the greatest of it and its values.");
  nb::class_<Indexer>(module, "_Indexer")
      .def(
          "__getitem__",
          [](const Indexer& self, nb::handle key) {
            Places places{self.array, to_index_list(key, self.array.device())};
            places.location = location_of(places.indices);
            return places;
          },
          "key"_a.none());
  // An element is a number inside a kernel and an array outside it, so to a type checker it may be anything.
  const nb::sig of_element("def __getitem__(self, key: int | tuple[int, ...]) -> typing.Any");
  array.def("__getitem__", &get_item, "key"_a.none(), of_element)
      .def("__getitem__", &get_item, "key"_a.none())
      .def("__setitem__", &set_item, "key"_a.none(), "values"_a.none())
      .def(
          "__contains__",
          [](const Array& x, const Operand& value) {
            return without_gil([x, value] { return std::get<bool>(any(equal(x, value)).item().value()); });
          },
          "value"_a)
      .def_prop_ro(
          "at", [](const Array& x) { return Indexer{x}; },
          "`x.at[i].add(v)` is x with v added at i, once for each time that an element is named.");
}

}  // namespace

void bind_indexing(nb::module_& module) {
  auto array = nb::borrow<nb::class_<Array>>(nb::type<Array>());
  bind_stores(module, array);
  install_quick_slots();
  using Axis = std::optional<std::int64_t>;
  module.def(
      "take",
      [](const Array& x, nb::handle indices, Axis axis) {
        return without_gil([&, x, given = to_indices(indices, x.device())] { return take(x, given, axis); });
      },
      "x"_a, "indices"_a, nb::kw_only(), "axis"_a = nb::none(), "The elements at these indices along an axis.");
  module.def(
      "take_along_axis",
      [](const Array& x, nb::handle indices, std::int64_t axis) {
        return without_gil([&, x, given = to_indices(indices, x.device())] { return take_along_axis(x, given, axis); });
      },
      "x"_a, "indices"_a, "axis"_a = -1,
      "Along the axis, each place takes the element that `indices` names there. The other axes broadcast.");
  module.def("_take_in_range", [](const Array& x, const Array& indices, std::int64_t axis) {
    return without_gil([x, indices, axis] { return bridge::take_in_range(x, indices, axis); });
  });
  module.def(
      "nonzero", [](const Array& x) { return to_tuple(without_gil([x] { return nonzero(x); })); }, "x"_a,
      "For each axis, the indices of the elements that are not zero, in row-major order.");
  module.def(
      "bincount",
      [](const Array& x, const std::optional<Array>& weights, std::int64_t minlength) {
        return without_gil([&, x] { return bincount(x, weights, minlength); });
      },
      "x"_a, "weights"_a = nb::none(), "minlength"_a = 0,
      "How often each of 0, 1, ... max(x) occurs, or the sum of its weights, added in order.");
}

}  // namespace isobit::python
