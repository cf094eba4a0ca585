#include <array>
#include <limits>
#include <optional>

#include "base/check.h"
#include "base/platform.h"
#include "driver/driver.h"
#include "driver/nvrtc.h"

namespace isobit::driver {
namespace {

constexpr int portable_cluster_size = 8;

/// The part of the CUDA driver API in use, declared here so that building needs no toolkit.
struct Api {
  using Handle = void*;
  using Size = std::size_t;

  static constexpr int out_of_memory = 2;
  static constexpr int multiprocessor_count = 16;
  static constexpr int capability_major = 75;
  static constexpr int capability_minor = 76;
  static constexpr int function_max_threads = 0;
  static constexpr int function_large_clusters = 14;
  static constexpr unsigned stream_non_blocking = 1;
  static constexpr unsigned event_without_timing = 2;

  platform::Library library{{"libcuda.so.1"}};
  int (*init)(unsigned) = library["cuInit"];
  int (*error_string)(int, const char**) = library["cuGetErrorString"];
  int (*driver_version)(int*) = library["cuDriverGetVersion"];
  int (*device_count)(int*) = library["cuDeviceGetCount"];
  int (*device_get)(int*, int) = library["cuDeviceGet"];
  int (*device_name)(char*, int, int) = library["cuDeviceGetName"];
  int (*device_attribute)(int*, int, int) = library["cuDeviceGetAttribute"];
  int (*device_memory)(Size*, int) = library["cuDeviceTotalMem_v2"];
  int (*context_retain)(Handle*, int) = library["cuDevicePrimaryCtxRetain"];
  int (*context_push)(Handle) = library["cuCtxPushCurrent_v2"];
  int (*context_pop)(Handle*) = library["cuCtxPopCurrent_v2"];
  int (*context_synchronize)() = library["cuCtxSynchronize"];
  int (*allocate)(Memory*, Size) = library["cuMemAlloc_v2"];
  int (*release)(Memory) = library["cuMemFree_v2"];
  int (*upload)(Memory, const void*, Size, Queue) = library["cuMemcpyHtoDAsync_v2"];
  int (*download)(void*, Memory, Size, Queue) = library["cuMemcpyDtoHAsync_v2"];
  int (*stream_create)(Queue*, unsigned) = library["cuStreamCreate"];
  int (*stream_destroy)(Queue) = library["cuStreamDestroy_v2"];
  int (*stream_synchronize)(Queue) = library["cuStreamSynchronize"];
  int (*stream_wait)(Queue, Handle, unsigned) = library["cuStreamWaitEvent"];
  int (*event_create)(Handle*, unsigned) = library["cuEventCreate"];
  int (*event_record)(Handle, Queue) = library["cuEventRecord"];
  int (*module_load)(Handle*, const void*) = library["cuModuleLoadData"];
  int (*module_function)(Handle*, Handle, const char*) = library["cuModuleGetFunction"];
  int (*function_attribute)(int*, int, Handle) = library["cuFuncGetAttribute"];
  int (*set_function_attribute)(Handle, int, int) = library["cuFuncSetAttribute"];
  int (*launch)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Queue, const void**,
                void**) = library["cuLaunchKernel"];

  Api() { check(init(0), "starting"); }

  void check(int status, std::string_view doing) const {
    if (status == 0) return;
    const char* reason = nullptr;
    error_string(status, &reason);
    const std::string message =
        fmt::format("CUDA failed while {}: {} (error {})", doing, reason != nullptr ? reason : "unknown", status);
    if (status == out_of_memory) throw OutOfMemoryError(message);
    throw DeviceError(message);
  }
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

/// Makes a context current, and gives the thread its own back afterwards: other libraries share the thread.
class InContext {
 public:
  explicit InContext(Api::Handle context) : entered_(api().context_push(context) == 0) {}
  ~InContext() {
    Api::Handle popped = nullptr;
    if (entered_) api().context_pop(&popped);
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;

 private:
  bool entered_;
};

class CudaModule final : public Module {
 public:
  CudaModule(Api::Handle context, const std::string& binary, const std::string& entry, bool allows_large_clusters)
      : context_(context) {
    const InContext scope(context_);
    Api::Handle module = nullptr;
    api().check(api().module_load(&module, binary.c_str()), "loading a kernel");
    api().check(api().module_function(&function_, module, entry.c_str()), "finding a kernel");
    if (allows_large_clusters)
      api().check(api().set_function_attribute(function_, Api::function_large_clusters, 1), "setting a kernel up");
    api().check(api().function_attribute(&max_group_size_, Api::function_max_threads, function_), "querying a kernel");
  }

  int max_group_size() const override { return max_group_size_; }

  void launch(const Launch& launch) override {
    require<DeviceError>(launch.groups <= std::numeric_limits<int>::max(),
                         "a launch of {} blocks is past CUDA's limit; work on slices of the array", launch.groups);
    parameters_.clear();
    for (const Memory& buffer : launch.buffers) parameters_.push_back(static_cast<const void*>(&buffer));
    for (const uint64_t& word : launch.words) parameters_.push_back(&word);
    const InContext scope(context_);
    api().check(api().launch(function_, launch.groups, 1, 1, launch.group_size, 1, 1, 0, launch.queue,
                             parameters_.data(), nullptr),
                "launching a kernel");
  }

 private:
  Api::Handle context_;
  Api::Handle function_ = nullptr;
  int max_group_size_ = 0;
  std::vector<const void*> parameters_;
};

int device_handle(int index) {
  int device = 0;
  api().check(api().device_get(&device, index), "opening a device");
  return device;
}

int attribute_of(int device, int attribute) {
  int value = 0;
  api().check(api().device_attribute(&value, attribute, device), "querying a device");
  return value;
}

int architecture_of(int device) {
  return 10 * attribute_of(device, Api::capability_major) + attribute_of(device, Api::capability_minor);
}

Target target_of(int device) {
  const int architecture = architecture_of(device);
  if (architecture < 90) return Target::gpu(architecture >= 80 ? Language::cuda_sm80 : Language::cuda).with_waiting(1);
  // Clusters of 8 fit every card that has them, but for a small partition of one. A Hopper takes 16 if one of its
  // eight divisions is sure to have that many multiprocessors.
  const int multiprocessors = attribute_of(device, Api::multiprocessor_count);
  const int cluster_size = architecture == 90 && multiprocessors >= 128 ? 16
                           : multiprocessors >= 16                      ? portable_cluster_size
                                                                        : 1;
  return Target::gpu(Language::cuda_sm90).with_waiting(cluster_size);
}

int driver_major() {
  int version = 0;
  api().check(api().driver_version(&version), "querying the driver");
  return version / 1000;
}

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(int device) : compiler_(driver_major(), architecture_of(device)) {
    std::array<char, 256> name{};
    Api::Size capacity = 0;
    api().check(api().device_name(name.data(), length(name), device), "querying a device");
    api().check(api().device_memory(&capacity, device), "querying a device");
    info_ = {.description = name.data(), .target = target_of(device), .capacity = static_cast<int64_t>(capacity)};
    api().check(api().context_retain(&context_, device), "making a context");
  }

  Memory allocate(int64_t bytes) override {
    const InContext scope(context_);
    Memory memory = nullptr;
    const int status = api().allocate(&memory, bytes);
    if (status == Api::out_of_memory) return nullptr;
    api().check(status, "allocating");
    return memory;
  }

  void release(Memory memory, int64_t /*bytes*/) noexcept override {
    const InContext scope(context_);
    api().context_synchronize();
    api().release(memory);
  }

  Queue create_queue() override {
    const InContext scope(context_);
    Queue queue = nullptr;
    api().check(api().stream_create(&queue, Api::stream_non_blocking), "making a stream");
    return queue;
  }

  void destroy_queue(Queue queue) noexcept override {
    const InContext scope(context_);
    api().stream_synchronize(queue);
    api().stream_destroy(queue);
  }

  void synchronize(Queue queue) override {
    const InContext scope(context_);
    api().check(api().stream_synchronize(queue), "waiting for a stream");
  }

  void wait(Queue waiter, Queue other) override {
    const InContext scope(context_);
    // A wait captures the event's state at the call, so one event serves every edge.
    if (event_ == nullptr) api().check(api().event_create(&event_, Api::event_without_timing), "making an event");
    api().check(api().event_record(event_, other), "recording an event");
    api().check(api().stream_wait(waiter, event_, 0), "ordering two streams");
  }

  void upload(Queue queue, Memory to, std::span<const std::byte> from) override {
    const InContext scope(context_);
    api().check(api().upload(to, from.data(), from.size(), queue), "copying to the device");
    // The source may be page-locked, and then the copy has not read it yet.
    synchronize(queue);
  }

  void download(Queue queue, std::span<std::byte> to, Memory from, int64_t offset) override {
    const InContext scope(context_);
    api().check(api().download(to.data(), static_cast<std::byte*>(from) + offset, to.size(), queue),
                "copying to the host");
    synchronize(queue);
  }

  std::string compiler_identity() override { return compiler_.identity(); }
  std::string compile(const std::string& source) override { return compiler_.compile(source); }
  std::unique_ptr<Module> load(const std::string& binary, const std::string& entry) override {
    return std::make_unique<CudaModule>(context_, binary, entry, info_.target.max_cluster_size > portable_cluster_size);
  }

 private:
  Nvrtc compiler_;
  Api::Handle context_ = nullptr;
  Api::Handle event_ = nullptr;
};

int count_devices() {
  int count = 0;
  api().check(api().device_count(&count), "counting devices");
  return count;
}

}  // namespace

const Backend cuda{count_devices, [](int index) -> std::unique_ptr<Driver> {
                     return std::make_unique<CudaDriver>(device_handle(index));
                   }};

}  // namespace isobit::driver
