#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <utility>

#include "gpu.h"

// The HIP runtime, for the devices in ISOBIT_MOCK_HIP. Work runs only when something waits for it, so a missing wait
// shows. A handle works only while it lives, and only on its own device.
namespace {

enum Status : int {  // NOLINT(performance-enum-size): it is hipError_t
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  invalid_configuration = 9,
  no_device = 100,
  invalid_device = 101,
  invalid_handle = 400,
  not_found = 500,
  not_ready = 600,
  illegal_address = 700,
};

constexpr std::size_t capacity = std::size_t{4} << 30;
constexpr int most_shared_bytes = 65536;

struct Stream {
  std::deque<std::function<void()>> work;
  std::uint64_t done = 0;
  /// Work then goes into a graph, which nothing ever runs.
  bool is_captured = false;

  std::uint64_t end() const { return done + work.size(); }
  void run_until(std::uint64_t ticket) {
    while (done < ticket) {
      const std::function<void()> next = std::move(work.front());
      work.pop_front();
      ++done;
      next();
    }
  }
  void add(std::function<void()> next) {
    constexpr std::size_t depth = 1024;
    if (is_captured) return;
    if (work.size() == depth) run_until(done + 1);
    work.push_back(std::move(next));
  }
};

struct Event {
  bool has_timing;
  std::shared_ptr<Stream> stream{};
  std::uint64_t ticket = 0;
  std::shared_ptr<double> time{};
};

template <class T>
using Handles = std::map<const void*, std::shared_ptr<T>>;

template <class T>
void* keep(Handles<T>& handles, T value) {
  const auto kept = std::make_shared<T>(std::move(value));
  handles[kept.get()] = kept;
  return kept.get();
}

struct Device {
  mock::Model model;
  std::map<const void*, mock::Memory> memories{};
  std::size_t used = 0;
  /// The default stream is null.
  Handles<Stream> streams{{nullptr, std::make_shared<Stream>()}};
  Handles<std::string> modules{};
  Handles<const MockKernel*> functions{};
  /// A kernel's fault, which stays.
  Status fault = success;
  int launches = 0;

  unsigned warp_size() const { return model.chip.starts_with("gfx9") ? 64 : 32; }
  unsigned most_groups() const { return model.fault == "short_grid" ? 3 : INT32_MAX; }
  int limit_of(const MockKernel& kernel) const {
    return std::min(kernel.max_group_size, model.fault == "small_groups"  ? 96
                                           : model.fault == "tiny_groups" ? 4
                                                                          : 1024);
  }

  /// From the place to the end of its allocation. Empty if it lies in none.
  std::span<std::byte> memory_from(const void* place) const {
    const auto after = memories.upper_bound(place);
    if (after == memories.begin()) return {};
    const std::span<std::byte> whole = std::prev(after)->second.bytes();
    return whole.subspan(std::min<std::size_t>(static_cast<const std::byte*>(place) - whole.data(), whole.size()));
  }
};

std::vector<Device>& devices() {
  static auto* const all = [] {
    auto* made = new std::vector<Device>;
    for (const mock::Model& model : mock::models_in("ISOBIT_MOCK_HIP")) made->push_back({model});
    return made;
  }();
  return *all;
}

/// They can be destroyed from any device.
Handles<Event>& events() {
  static auto* const all = new Handles<Event>;
  return *all;
}

thread_local int current = 0;

Status on_device(auto work) {
  const auto held = mock::lock();
  if (devices().empty()) return no_device;
  const Status status = work(devices()[current]);
  const Status fault = devices()[current].fault;
  return fault != success ? fault : status;
}

Status on_stream(void* handle, auto work) {
  return on_device([&](Device& device) {
    return device.streams.contains(handle) ? work(device, device.streams.at(handle)) : invalid_handle;
  });
}

Status copy(void* handle, void* to, const void* from, std::size_t size, const void* on_gpu) {
  return on_stream(handle, [&](const Device& device, const auto& stream) {
    if (device.memory_from(on_gpu).size() < size) return invalid_value;
    stream->add([=] { std::memcpy(to, from, size); });
    return success;
  });
}

Status set_capture(void* handle, bool is_captured) {
  return on_stream(handle, [&](const Device& /*device*/, const auto& stream) {
    stream->is_captured = is_captured;
    return success;
  });
}

void execute(Device& device, mock::Dispatch dispatch, const std::vector<std::uint64_t>& words) {
  std::vector<const void*> arguments;
  for (const std::uint64_t& word : words) {
    if (dispatch.kernel->signature[arguments.size()] == 'p') {
      dispatch.buffers.push_back(device.memory_from(std::bit_cast<const void*>(word)));
      if (dispatch.buffers.back().empty()) device.fault = illegal_address;
    }
    arguments.push_back(&word);
  }
  // The first is the self-test's.
  if (device.model.fault == "crashes" && ++device.launches > 1) device.fault = illegal_address;
  if (device.fault == success) mock::run(dispatch, arguments.data());
}

}  // namespace

extern "C" {

const char* hipGetErrorString(Status status) {
  switch (status) {
    case invalid_value: return "invalid argument";
    case invalid_configuration: return "invalid configuration argument";
    case invalid_device: return "invalid device ordinal";
    case invalid_handle: return "invalid resource handle";
    case illegal_address: return "an illegal memory access was encountered";
    default: return "another error";
  }
}

Status hipDriverGetVersion(int* version) {
  *version = 60'300'000 + mock::driver_version();
  return success;
}

Status hipGetDeviceCount(int* count) {
  *count = static_cast<int>(devices().size());
  return *count == 0 ? no_device : devices()[0].model.chip == "broken" ? invalid_device : success;
}

Status hipGetDevice(int* device) {
  *device = current;
  return success;
}

Status hipSetDevice(int device) {
  if (device < 0 || device >= std::ssize(devices())) return invalid_device;
  current = device;
  return success;
}

/// The offsets are those of ROCm 6.3's hipDeviceProp_t.
Status hipGetDevicePropertiesR0600(char* properties, int index) {
  if (index < 0 || index >= std::ssize(devices())) return invalid_device;
  const Device& device = devices()[index];
  const auto put = [&](int offset, auto value) { std::memcpy(properties + offset, &value, sizeof value); };
  const std::string fault = device.model.fault.empty() ? "" : ":" + device.model.fault;
  std::memset(properties, 0, 1472);
  std::ranges::copy(std::string_view("Mock AMD GPU"), properties);
  put(288, capacity);
  put(308, device.warp_size());
  put(320, 1024);
  put(336, device.most_groups());
  put(388, 104);
  std::ranges::copy(device.model.chip + (device.warp_size() == 64 ? ":xnack-" : "") + fault, properties + 1160);
  return success;
}

Status hipDeviceSynchronize() {
  return on_device([](const Device& device) {
    for (const auto& [handle, stream] : device.streams) stream->run_until(stream->end());
    return success;
  });
}

Status hipMalloc(void** pointer, std::size_t size) {
  return on_device([&](Device& device) {
    if (size > capacity - device.used) return out_of_memory;
    const mock::Memory memory(size);
    *pointer = memory.bytes().data();
    device.memories.emplace(*pointer, memory);
    device.used += size;
    return success;
  });
}

Status hipFree(void* pointer) {
  return on_device([&](Device& device) {
    if (!device.memories.contains(pointer)) return invalid_value;
    device.used -= device.memories.extract(pointer).mapped().bytes().size();
    return success;
  });
}

Status hipMemcpyHtoDAsync(void* to, void* from, std::size_t size, void* stream) {
  return copy(stream, to, from, size, to);
}
Status hipMemcpyDtoHAsync(void* to, void* from, std::size_t size, void* stream) {
  return copy(stream, to, from, size, from);
}

Status hipStreamCreateWithFlags(void** stream, unsigned /*flags*/) {
  return on_device([&](Device& device) {
    *stream = keep(device.streams, {});
    return success;
  });
}

Status hipStreamSynchronize(void* handle) {
  return on_stream(handle, [](const Device& /*device*/, const auto& stream) {
    stream->run_until(stream->end());
    return success;
  });
}

Status hipStreamBeginCapture(void* handle, int /*mode*/) { return set_capture(handle, true); }
Status hipStreamEndCapture(void* handle, void** /*graph*/) { return set_capture(handle, false); }

Status hipStreamIsCapturing(void* handle, int* status) {
  return on_stream(handle, [&](const Device& /*device*/, const auto& stream) {
    *status = stream->is_captured ? 1 : 0;
    return success;
  });
}

Status hipStreamDestroy(void* handle) {
  return on_device([&](Device& device) { return device.streams.erase(handle) == 1 ? success : invalid_handle; });
}

Status hipEventCreateWithFlags(void** event, unsigned flags) {
  const auto held = mock::lock();
  *event = keep(events(), {.has_timing = (flags & 2) == 0});
  return success;
}

Status hipEventDestroy(void* event) {
  const auto held = mock::lock();
  return events().erase(event) == 1 ? success : invalid_handle;
}

Status hipEventRecord(void* handle, void* on) {
  return on_stream(on, [&](const Device& /*device*/, const auto& stream) {
    if (!events().contains(handle)) return invalid_handle;
    const auto time = std::make_shared<double>();
    stream->add([time] { *time = mock::device_time(); });
    Event& event = *events().at(handle);
    event = {event.has_timing, stream, stream->end(), time};
    return success;
  });
}

Status hipStreamWaitEvent(void* waiter, void* handle, unsigned /*flags*/) {
  return on_stream(waiter, [&](const Device& /*device*/, const auto& stream) {
    if (!events().contains(handle)) return invalid_handle;
    if (const Event event = *events().at(handle); event.stream)
      stream->add([event] { event.stream->run_until(event.ticket); });
    return success;
  });
}

Status hipEventQuery(void* handle) {
  return on_device([&](const Device& /*device*/) {
    if (!events().contains(handle)) return invalid_handle;
    const Event& event = *events().at(handle);
    return event.stream && event.stream->done < event.ticket ? not_ready : success;
  });
}

Status hipEventSynchronize(void* handle) {
  return on_device([&](const Device& /*device*/) {
    if (!events().contains(handle)) return invalid_handle;
    if (const Event& event = *events().at(handle); event.stream) event.stream->run_until(event.ticket);
    return success;
  });
}

Status hipEventElapsedTime(float* milliseconds, void* start, void* stop) {
  const auto held = mock::lock();
  for (const auto found : {events().find(start), events().find(stop)}) {
    if (found == events().end() || !found->second->has_timing || !found->second->stream) return invalid_handle;
    if (found->second->stream->done < found->second->ticket) return not_ready;
  }
  *milliseconds = static_cast<float>(1e3 * (*events().at(stop)->time - *events().at(start)->time));
  return success;
}

Status hipModuleLoadData(void** module, const char* code) {
  return on_device([&](Device& device) {
    *module = keep(device.modules, std::string(code + 16, std::stoul(code)));
    return success;
  });
}

Status hipModuleUnload(void* module) {
  return on_device([&](Device& device) { return device.modules.erase(module) == 1 ? success : invalid_handle; });
}

Status hipModuleGetFunction(void** function, void* module, const char* name) {
  return on_device([&](Device& device) {
    if (!device.modules.contains(module)) return invalid_handle;
    const MockKernel* kernel = mock::load(*device.modules.at(module), name);
    if (kernel == nullptr) return not_found;
    *function = keep(device.functions, kernel);
    return kernel->shared_bytes <= most_shared_bytes ? success : invalid_value;
  });
}

Status hipFuncGetAttribute(int* value, int attribute, void* function) {
  return on_device([&](const Device& device) {
    if (!device.functions.contains(function) || attribute != 0) return invalid_value;
    *value = device.limit_of(**device.functions.at(function));
    return success;
  });
}

Status hipModuleLaunchKernel(void* function, unsigned groups, unsigned grid_y, unsigned grid_z, unsigned threads,
                             unsigned block_y, unsigned block_z, unsigned /*shared*/, void* on, void** parameters,
                             void** /*extra*/) {
  return on_stream(on, [&](Device& device, const auto& stream) {
    if (!device.functions.contains(function)) return invalid_handle;
    const MockKernel* kernel = *device.functions.at(function);
    const std::uint64_t total = std::uint64_t{groups} * threads;
    if (total == 0 || total > UINT32_MAX || groups > device.most_groups() ||
        std::cmp_greater(threads, device.limit_of(*kernel)) || grid_y * grid_z * block_y * block_z != 1) {
      return invalid_configuration;
    }
    std::vector<std::uint64_t> words(std::strlen(kernel->signature));
    if (words.size() * sizeof(std::uint64_t) > 4096) return invalid_value;
    for (std::size_t i = 0; i < words.size(); ++i) std::memcpy(&words[i], parameters[i], sizeof(std::uint64_t));
    const mock::Dispatch dispatch{kernel, groups, threads, device.warp_size(), device.model.fault == "flushes"};
    stream->add([&device, dispatch, words] { execute(device, dispatch, words); });
    return success;
  });
}
}
