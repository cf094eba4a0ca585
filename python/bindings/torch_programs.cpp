#include <nanobind/stl/set.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>
#include <utility>

#include "bridge/program.h"
#include "torch_calls.h"

// Runs a call of PyTorch's whose like has been recorded before, with no Python code in the usual case.
namespace isobit::python {
namespace {

using bridge::Program;

nb::list list_of(std::span<PyObject* const> objects) {
  nb::list all;
  for (const nb::handle object : objects) all.append(object);
  return all;
}

/// A Program, with how to run it on PyTorch's tensors.
struct BoundProgram {
  /// A tensor that is one of the program's inputs. Its buffer starts `lead_bytes` before its first element.
  struct Input {
    int tensor;
    std::int64_t lead_bytes;
    /// From its first element to the end of its last.
    std::int64_t bytes;
    bool is_written;
  };

  Program program;
  Device device;
  std::vector<Input> inputs;
  /// Takes (shape, strides, dtype), and makes a tensor on the device. It is called for each result, and then for the
  /// workspace if there is one.
  nb::callable allocate;
  std::vector<nb::tuple> allocations;
  /// Gives the handle of PyTorch's current stream. It is None on a host.
  nb::object current_stream;
  /// Takes the numbers and the tensors. It gives the program's numbers, or None if the program does not hold for them.
  /// If it is None itself, the program takes the call's numbers as they are.
  nb::object derive;
  /// What the call returns: the position of a tensor among the given and the new ones, or a function of all those.
  nb::object result;

  bool overlaps(const TorchCall& call) const;
  nb::object run(const TorchCall& call, std::span<PyObject* const> numbers) const;
};

bool BoundProgram::overlaps(const TorchCall& call) const {
  if (std::ranges::none_of(inputs, &Input::is_written)) return false;
  SmallVector<Input> sorted(inputs);
  std::ranges::sort(sorted, {}, [&](const Input& input) { return call.addresses[input.tensor]; });
  std::uintptr_t end_of_any = 0;
  std::uintptr_t end_of_written = 0;
  for (const Input& input : sorted) {
    if (input.bytes == 0) continue;
    const std::uintptr_t start = call.addresses[input.tensor];
    if (start < (input.is_written ? end_of_any : end_of_written)) return true;
    end_of_any = std::max(end_of_any, start + input.bytes);
    if (input.is_written) end_of_written = start + input.bytes;
  }
  return false;
}

/// PyTorch never destroys its streams, and has few.
Stream borrowed_stream(Device device, std::uintptr_t handle) {
  static auto& streams = *new std::map<std::pair<const void*, std::uintptr_t>, Stream>;
  const std::pair key(&device.impl(), handle);
  if (const auto found = streams.find(key); found != streams.end()) return found->second;
  const Stream stream = without_gil([&] { return Stream(device, std::bit_cast<void*>(handle)); });
  return streams.try_emplace(key, stream).first->second;
}

nb::object BoundProgram::run(const TorchCall& call, std::span<PyObject* const> numbers) const {
  SmallVector<void*> buffers;
  for (const Input& input : inputs)
    buffers.push_back(std::bit_cast<void*>(call.addresses[input.tensor] - input.lead_bytes));
  std::vector<nb::object> made;
  made.reserve(allocations.size());
  for (const nb::tuple& arguments : allocations) {
    const nb::object& tensor = made.emplace_back(nb::steal(PyObject_Call(allocate.ptr(), arguments.ptr(), nullptr)));
    if (!tensor.is_valid()) throw nb::python_error();
    buffers.push_back(std::bit_cast<void*>(address_of(tensor)));
  }
  std::vector<Scalar> scalars;
  scalars.reserve(numbers.size());
  for (PyObject* const number : numbers) {
    const bool is_number = PyLong_Check(number) || PyFloat_Check(number);
    scalars.push_back(is_number ? to_scalar(number).value_or(false) : false);
  }
  std::optional<Stream> stream;
  if (!current_stream.is_none()) stream = borrowed_stream(device, nb::cast<std::uintptr_t>(current_stream()));
  without_gil([&] { program.run(stream, buffers, scalars); });

  if (int position = 0; nb::try_cast(result, position, false))
    return position < length(call.tensors) ? nb::borrow(call.tensors[position]) : made[position - length(call.tensors)];
  nb::list all = list_of(call.tensors);
  for (const nb::object& tensor : made) all.append(tensor);
  return result(all);
}

/// A map that forgets what has not been used for long. It holds from half of `capacity` entries to all.
template <class Value>
class RecentlyUsed {
 public:
  explicit RecentlyUsed(std::size_t capacity) : capacity_(capacity) {}

  /// Adds an empty value if there is none.
  std::shared_ptr<Value> at(const std::string& key) {
    if (const auto found = recent_.find(key); found != recent_.end()) return found->second;
    const auto old = older_.extract(key);
    const std::shared_ptr<Value> value = old ? old.mapped() : std::make_shared<Value>();
    // Destroying a value may run Python code, so that comes when the maps are in order again.
    Map dropped;
    if (2 * recent_.size() >= capacity_) dropped = std::exchange(older_, std::exchange(recent_, {}));
    recent_.emplace(key, value);
    return value;
  }

 private:
  using Map = std::unordered_map<std::string, std::shared_ptr<Value>>;

  std::size_t capacity_;
  Map recent_;
  Map older_;
};

/// The programs of recent calls. It is used with the GIL, which any call of Python's may give up.
class ProgramTable {
 public:
  explicit ProgramTable(std::size_t capacity) : families_(capacity), variants_(capacity) {}

  /// Returns NotImplemented if the call must take another way. Where it has no program yet, it calls
  /// `record(op, args, kwargs, tensors, numbers)`, which gives one or None, and the positions of the numbers for whose
  /// values alone that answer holds.
  nb::object run(nb::handle record, nb::handle op, nb::handle args, nb::handle kwargs) {
    TorchCall call(op);
    if (!call.add(args, kwargs)) return nb::not_implemented();
    const std::size_t family_size = call.key.size();
    const std::shared_ptr<Family> family = families_.at(call.key);
    if (!call.fix(family->fixed)) return nb::not_implemented();
    if (family->op.is_valid()) {
      for (const std::shared_ptr<const BoundProgram>& each : Variants(*variants_.at(call.key))) {
        if (nb::object results = try_running(each.get(), call); results.is_valid()) return results;
      }
    }

    const auto [bound, fixed] = nb::cast<std::tuple<std::shared_ptr<const BoundProgram>, std::set<int>>>(
        record(op, args, kwargs, list_of(call.tensors), list_of(call.numbers)));
    std::set<int> all_fixed = fixed;
    all_fixed.insert(family->fixed.begin(), family->fixed.end());
    *family = {nb::borrow(op), {all_fixed.begin(), all_fixed.end()}};
    call.key.resize(family_size);
    if (call.fix(family->fixed)) {
      const std::shared_ptr<Variants> variants = variants_.at(call.key);
      variants->insert(variants->begin(), bound);
      if (length(*variants) > most_variants) variants->pop_back();
    }
    const nb::object results = try_running(bound.get(), call);
    return results.is_valid() ? results : nb::not_implemented();
  }

 private:
  /// The calls that differ only in their numbers.
  struct Family {
    /// It is held so that no other op gets its address.
    nb::object op;
    /// The positions of the numbers that choose a program, as an axis does.
    std::vector<int> fixed;
  };
  /// They differ in what they assume of the other numbers, such as that a factor is not 1. The newest comes first.
  using Variants = std::vector<std::shared_ptr<const BoundProgram>>;
  static constexpr int most_variants = 8;

  /// Returns no object if the program does not hold for the numbers.
  static nb::object try_running(const BoundProgram* bound, const TorchCall& call) {
    if (bound == nullptr || bound->overlaps(call)) return nb::not_implemented();
    if (bound->derive.is_none()) return bound->run(call, call.numbers);
    const nb::object numbers = bound->derive(list_of(call.numbers), list_of(call.tensors));
    if (numbers.is_none()) return {};
    return bound->run(call, std::span(PySequence_Fast_ITEMS(numbers.ptr()), PySequence_Fast_GET_SIZE(numbers.ptr())));
  }

  RecentlyUsed<Family> families_;
  RecentlyUsed<Variants> variants_;
};

using InputFields = std::tuple<std::int64_t, DType, int>;
using WriteFields = std::tuple<int, Shape, std::int64_t, Array>;

void record_program(Program* self, const nb::callable& function, const std::vector<InputFields>& fields, Device device,
                    const std::string& name, bool is_long) {
  std::vector<Program::Input> inputs;
  inputs.reserve(fields.size());
  for (const auto& [size, dtype, skipped_bytes] : fields) inputs.push_back({size, dtype, skipped_bytes});
  const auto effects_of = [&](std::vector<Array> arrays) {
    auto [results, writes] =
        nb::cast<std::tuple<std::vector<Array>, std::vector<WriteFields>>>(function(std::move(arrays)));
    Program::Effects effects{std::move(results), {}};
    for (const auto& [input, strides, offset, values] : writes)
      effects.writes.push_back({input, strides, offset, values});
    return effects;
  };
  new (self) Program(effects_of, inputs, device, {name, is_long});
}

}  // namespace

void bind_torch_programs(nb::module_& module) {
  nb::class_<Program>(module, "_Program")
      .def("__init__", &record_program, "function"_a, "inputs"_a, "device"_a, "name"_a, "is_long"_a)
      .def("compile", &Program::compile, nb::call_guard<ReleasedGil>())
      .def_prop_ro("numbers_read", &Program::numbers_read)
      .def_prop_ro("workspace_bytes", &Program::workspace_bytes)
      .def_prop_ro_static("alignment", [](nb::handle /*type*/) { return Program::alignment; });
  nb::class_<BoundProgram>(module, "_BoundProgram")
      .def(
          "__init__",
          [](BoundProgram* self, const Program& program, Device device,
             const std::vector<std::tuple<int, std::int64_t, std::int64_t, bool>>& fields, const nb::callable& allocate,
             const std::vector<nb::tuple>& allocations, const nb::object& current_stream, const nb::object& derive,
             const nb::object& result) {
            std::vector<BoundProgram::Input> inputs;
            inputs.reserve(fields.size());
            for (const auto& [tensor, lead_bytes, bytes, is_written] : fields)
              inputs.push_back({tensor, lead_bytes, bytes, is_written});
            new (self) BoundProgram{program, device, inputs, allocate, allocations, current_stream, derive, result};
          },
          "program"_a, "device"_a, "inputs"_a, "allocate"_a, "allocations"_a, "current_stream"_a.none(),
          "derive"_a.none(), "result"_a);
  nb::class_<ProgramTable>(module, "_ProgramTable")
      .def(nb::init<std::size_t>(), "capacity"_a)
      .def(
          "run",
          [](ProgramTable& self, nb::handle record, nb::handle op, nb::handle args, nb::handle kwargs) {
            return nb::borrow<nb::any>(self.run(record, op, args, kwargs));
          },
          "record"_a, "op"_a.none(), "args"_a, "kwargs"_a.none());
  module.def("_await_checks", [] {
    if (bridge::has_open_checks()) without_gil(bridge::await_checks);
  });
}

}  // namespace isobit::python
