#pragma once

#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include "bindings.h"

// Reads the arguments of a PyTorch op through Python's own interface, so that the package builds without PyTorch.
namespace isobit::python {

/// What is used of PyTorch. It is looked up by the first call, and never released.
struct Torch {
  static const Torch& get();

  nb::module_ module = nb::module_::import_("torch");
  nb::object tensor = module.attr("Tensor");
  nb::object device = module.attr("device");
  nb::object generator = module.attr("Generator");
  /// Their objects are never destroyed, so an address stands for one.
  std::array<nb::object, 3> enumerations{module.attr("dtype"), module.attr("layout"), module.attr("memory_format")};
  nb::object default_dtype = module.attr("get_default_dtype");
  /// It stands for the current GPU.
  Py_hash_t any_gpu = nb::hash(device("cuda"));
  nb::object current_gpu = module.attr("cuda").attr("current_device");
};

/// The arguments of one call, taken apart. They must outlive it.
class TorchCall {
 public:
  explicit TorchCall(nb::handle op);

  /// Adds the arguments. Returns false if one has no description, as a sparse tensor has none.
  bool add(nb::handle args, nb::handle kwargs);
  /// Adds to the key the values of the numbers at these positions. Returns false if one has none, as a generator.
  bool fix(const std::vector<int>& positions);

  /// Equal for calls whose arguments differ only in their tensors' addresses and elements, and in their numbers.
  std::string key;
  /// In order. A tensor that comes twice is listed once.
  SmallVector<PyObject*> tensors;
  SmallVector<std::uintptr_t> addresses;
  /// In order, the ints, the floats and the generators.
  SmallVector<PyObject*> numbers;

 private:
  bool add(PyObject* argument);
  bool add_tensor(PyObject* tensor);
  bool add_items(PyObject* sequence);
  void append(std::int64_t word) { key.append(reinterpret_cast<const char*>(&word), sizeof word); }
  void append(const void* address) { append(reinterpret_cast<std::intptr_t>(address)); }

  /// The tensors' positions, once they are too many to search.
  std::unordered_map<PyObject*, int> positions_;
};

/// The address of a tensor's first element.
std::uintptr_t address_of(nb::handle tensor);

}  // namespace isobit::python
