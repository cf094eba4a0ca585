#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "bindings.h"
#include "bridge/runtime.h"
#include "updates.h"

namespace isobit::python {
namespace {

using bridge::DlpackDevice;
using nb::dlpack::dltensor;
using Pair = std::pair<int, int>;

// The two things that a capsule can hold. A consumer renames the capsule, and calls the deleter when it has finished.
struct Unversioned {
  static constexpr const char* fresh = "dltensor";
  static constexpr const char* used = "used_dltensor";

  dltensor tensor{};
  void* context = nullptr;
  void (*deleter)(Unversioned*) = nullptr;
};
struct Versioned {
  static constexpr const char* fresh = "dltensor_versioned";
  static constexpr const char* used = "used_dltensor_versioned";

  std::uint32_t major = 1;
  std::uint32_t minor = 0;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  dltensor tensor{};
};
constexpr std::uint64_t read_only_flag = 1;
constexpr std::uint64_t copied_flag = 2;

[[noreturn]] void refuse(const std::string& message) { throw nb::buffer_error(message.c_str()); }

/// DLPack's `Float` means the formats of IEEE 754, and each other float has a code of its own.
constexpr std::optional<nb::dlpack::dtype_code> code_of(DType dtype) {
  using enum nb::dlpack::dtype_code;
  if (dtype == bfloat16) return Bfloat;
  if (!detail::row_of(dtype).is_in_numpy) return std::nullopt;
  switch (detail::row_of(dtype).kind) {
    case detail::DTypeKind::boolean: return Bool;
    case detail::DTypeKind::signed_integer: return Int;
    case detail::DTypeKind::unsigned_integer: return UInt;
    case detail::DTypeKind::real_float: return Float;
    case detail::DTypeKind::complex_float: return Complex;
  }
  return std::nullopt;
}
static_assert(std::ranges::all_of(all_dtypes, [](DType dtype) { return code_of(dtype).has_value(); }));

nb::dlpack::dtype describe(DType dtype) {
  return {static_cast<std::uint8_t>(code_of(dtype).value()), static_cast<std::uint8_t>(8 * itemsize(dtype)), 1};
}

Pair device_of(const Array& x) {
  const DlpackDevice device = bridge::to_dlpack(x.device());
  return {device.type, device.index};
}

template <class Managed>
nb::object make_capsule(const Array& x, SharedMemory memory, bool is_copy) {
  struct Export {
    Managed managed;
    SharedMemory memory;
    Shape shape;
  };
  auto owned = std::make_unique<Export>(Managed{}, std::move(memory), x.shape());
  Managed& managed = owned->managed;
  const auto [type, index] = device_of(x);
  managed.tensor = {owned->memory.data.get(), {type, index},       x.ndim(),
                    describe(x.dtype()),      owned->shape.data(), owned->memory.strides.data()};
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->context); };
  if constexpr (std::is_same_v<Managed, Versioned>)
    managed.flags = (owned->memory.is_read_only ? read_only_flag : 0) | (is_copy ? copied_flag : 0);

  nb::object capsule = nb::steal(PyCapsule_New(&managed, Managed::fresh, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Managed::fresh) == 0) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::fresh));
    unused->deleter(unused);
  }));
  if (!capsule.is_valid()) throw nb::python_error();
  managed.context = owned.release();
  return capsule;
}

/// The stream that must wait for the elements, if any.
std::optional<Stream> consumer_stream(Device device, std::optional<std::int64_t> given) {
  const DlpackDevice known = bridge::to_dlpack(device);
  if (given == -1 || (!given && !known.legacy_stream)) return std::nullopt;
  if (!known.legacy_stream) throw ValueError("__dlpack__: " + device.name() + " has no streams; leave stream out");
  const std::int64_t number = given.value_or(*known.legacy_stream);
  if (number < 3 && number != known.legacy_stream && number != known.per_thread_stream) {
    throw ValueError("__dlpack__: " + std::to_string(number) + " is no stream on " + device.name() +
                     "; the legacy default stream is " + std::to_string(*known.legacy_stream));
  }
  return Stream(device, std::bit_cast<void*>(number));
}

nb::object export_array(Array& self, std::optional<std::int64_t> stream, std::optional<Pair> max_version,
                        std::optional<Pair> wanted, std::optional<bool> copy) {
  const bool moves = wanted && *wanted != device_of(self);
  if (moves && wanted->first != DlpackDevice::host)
    refuse("__dlpack__: exports to the array's own device, or to the CPU; use to_device first");
  if (moves && copy == false) refuse("__dlpack__: the CPU needs a copy of an array on " + self.device().name());
  if (!moves && !self.device().is_host() && !bridge::to_dlpack(self.device()).legacy_stream)
    refuse("__dlpack__: " + self.device().name() + " shares no memory with other libraries; use to_device('cpu')");
  const std::optional<Stream> reader = consumer_stream(moves ? Device("cpu") : self.device(), stream);

  const UpdateLock lock(self);
  // A copy of the array would count as another holder of its memory, so `self` is shared with the GIL held.
  std::optional<Array> own_copy = without_gil([&, x = self]() -> std::optional<Array> {
    const bool is_reversed = is_shared(x) && std::ranges::any_of(x.strides(), [](auto step) { return step < 0; });
    if (moves) return x.to_device("cpu");
    if (copy.value_or(is_reversed)) return reshape(x, x.shape(), true);
    eval({x});
    return std::nullopt;
  });
  Array& exported = own_copy ? *own_copy : self;
  SharedMemory memory;
  try {
    memory = bridge::share_with(reader, exported, copy != false);
  } catch (const DeviceError&) {
    throw;
  } catch (const ValueError& error) {
    refuse(error.what());
  }
  if (max_version && max_version->first >= 1)
    return make_capsule<Versioned>(exported, std::move(memory), own_copy.has_value());
  if (memory.is_read_only)
    refuse("__dlpack__: only DLPack 1.0 can mark memory as read-only; pass max_version, or copy");
  return make_capsule<Unversioned>(exported, std::move(memory), own_copy.has_value());
}

std::optional<Device> device_for(Pair given) {
  // Host memory that a GPU's driver has pinned.
  const bool is_pinned = given.first == nb::device::cuda_host::value || given.first == nb::device::rocm_host::value;
  return bridge::from_dlpack(is_pinned ? DlpackDevice::host : given.first, given.second);
}

template <class Managed>
Array import_array(nb::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::fresh));
  WrapOptions options;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    if (managed->major != 1) refuse("from_dlpack: reads DLPack 1, and not " + std::to_string(managed->major));
    options.is_read_only = (managed->flags & read_only_flag) != 0;
  }
  const dltensor& tensor = managed->tensor;
  const auto* dtype = std::ranges::find(all_dtypes, tensor.dtype, describe);
  if (dtype == all_dtypes.end()) {
    refuse("from_dlpack: isobit has no dtype of " + std::to_string(tensor.dtype.bits) + " bits with the DLPack code " +
           std::to_string(tensor.dtype.code) + "; cast it first");
  }
  const std::optional<Device> device = device_for({tensor.device.device_type, tensor.device.device_id});
  if (!device) refuse("from_dlpack: isobit shares no memory with that device; move the array to the CPU");
  if (tensor.ndim < 0 || tensor.ndim > max_rank)
    refuse("from_dlpack: " + std::to_string(tensor.ndim) + " dimensions are past the limit of " +
           std::to_string(max_rank));
  const Shape shape(tensor.shape, tensor.shape + tensor.ndim);
  if (tensor.strides != nullptr) options.strides = Strides(tensor.strides, tensor.strides + tensor.ndim);

  options.deleter = release_later([managed] {
    if (managed->deleter != nullptr) managed->deleter(managed);
  });
  PyCapsule_SetName(capsule.ptr(), Managed::used);
  return wrap(static_cast<std::byte*>(tensor.data) + tensor.byte_offset, shape, *dtype, *device, std::move(options));
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  nb::borrow<nb::class_<Array>>(nb::type<Array>())
      .def("__dlpack__", &export_array, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none(),
           "A DLPack capsule. From then on the array is shared memory, which the consumer may write.")
      .def("__dlpack_device__", &device_of, "Its device, as DLPack numbers them.");
  module.def("_dlpack_device", &device_for);
  module.def("_dlpack_stream", [](const Device& device) -> std::optional<std::uintptr_t> {
    const std::optional<int> legacy = bridge::to_dlpack(device).legacy_stream;
    if (!legacy) return std::nullopt;
    const auto handle = std::bit_cast<std::uintptr_t>(bridge::current_stream(device).handle());
    return handle != 0 ? handle : *legacy;
  });
  module.def("_from_capsule", [](nb::handle capsule) {
    if (PyCapsule_IsValid(capsule.ptr(), Versioned::fresh) != 0) return import_array<Versioned>(capsule);
    if (PyCapsule_IsValid(capsule.ptr(), Unversioned::fresh) != 0) return import_array<Unversioned>(capsule);
    refuse(std::string("from_dlpack: __dlpack__ gave no unused DLPack capsule, but ") + nb::repr(capsule).c_str());
  });
}

}  // namespace isobit::python
