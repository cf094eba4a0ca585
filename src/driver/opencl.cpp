#include <algorithm>
#include <memory>
#include <vector>

#include "base/check.h"
#include "base/interrupts.h"
#include "base/platform.h"
#include "driver/driver.h"

namespace isobit::driver {
namespace {

using Handle = void*;
using Size = std::size_t;
using Owned = std::unique_ptr<void, int (*)(Handle)>;

/// The part of OpenCL 1.2 in use, declared here so that building needs no SDK.
struct Api {
  static constexpr int allocation_failure = -4;
  static constexpr int out_of_host_memory = -6;
  static constexpr int invalid_buffer_size = -61;
  static constexpr uint64_t type_gpu = 1 << 2;
  static constexpr uint64_t type_all = 0xffffffff;
  static constexpr uint64_t read_write = 1;
  static constexpr uint64_t queue_profiling = 1 << 1;
  static constexpr unsigned device_type = 0x1000;
  static constexpr unsigned device_max_compute_units = 0x1002;
  static constexpr unsigned device_max_group_size = 0x1004;
  static constexpr unsigned device_float_config = 0x101b;
  static constexpr unsigned device_memory_size = 0x101f;
  static constexpr unsigned device_name = 0x102b;
  static constexpr unsigned driver_version = 0x102d;
  static constexpr unsigned device_version = 0x102f;
  static constexpr unsigned device_double_config = 0x1032;
  static constexpr unsigned program_binary_sizes = 0x1165;
  static constexpr unsigned program_binaries = 0x1166;
  static constexpr unsigned program_build_log = 0x1183;
  static constexpr unsigned kernel_max_group_size = 0x11b0;
  static constexpr unsigned command_start = 0x1282;
  static constexpr unsigned command_end = 0x1283;
  static constexpr uint64_t has_exact_divide_and_sqrt = 1 << 7;

  platform::Library library{{platform::library_name("OpenCL", "1")}};
  int (*platforms)(unsigned, Handle*, unsigned*) = library["clGetPlatformIDs"];
  int (*devices)(Handle, uint64_t, unsigned, Handle*, unsigned*) = library["clGetDeviceIDs"];
  int (*device_info)(Handle, unsigned, Size, void*, Size*) = library["clGetDeviceInfo"];
  Handle (*create_context)(const void*, unsigned, const Handle*, void*, void*, int*) = library["clCreateContext"];
  Queue (*create_queue)(Handle, Handle, uint64_t, int*) = library["clCreateCommandQueue"];
  int (*release_queue)(Queue) = library["clReleaseCommandQueue"];
  int (*flush)(Queue) = library["clFlush"];
  int (*finish)(Queue) = library["clFinish"];
  int (*marker)(Queue, unsigned, const Handle*, Handle*) = library["clEnqueueMarkerWithWaitList"];
  int (*barrier)(Queue, unsigned, const Handle*, Handle*) = library["clEnqueueBarrierWithWaitList"];
  int (*await)(unsigned, const Handle*) = library["clWaitForEvents"];
  int (*event_time)(Handle, unsigned, Size, void*, Size*) = library["clGetEventProfilingInfo"];
  int (*release_event)(Handle) = library["clReleaseEvent"];
  Memory (*create_buffer)(Handle, uint64_t, Size, void*, int*) = library["clCreateBuffer"];
  int (*release_buffer)(Memory) = library["clReleaseMemObject"];
  int (*write)(Queue, Memory, unsigned, Size, Size, const void*, unsigned, const Handle*,
               Handle*) = library["clEnqueueWriteBuffer"];
  int (*read)(Queue, Memory, unsigned, Size, Size, void*, unsigned, const Handle*,
              Handle*) = library["clEnqueueReadBuffer"];
  Handle (*from_source)(Handle, unsigned, const char**, const Size*, int*) = library["clCreateProgramWithSource"];
  Handle (*from_binary)(Handle, unsigned, const Handle*, const Size*, const char**, int*,
                        int*) = library["clCreateProgramWithBinary"];
  int (*build)(Handle, unsigned, const Handle*, const char*, void*, void*) = library["clBuildProgram"];
  int (*build_info)(Handle, Handle, unsigned, Size, void*, Size*) = library["clGetProgramBuildInfo"];
  int (*program_info)(Handle, unsigned, Size, void*, Size*) = library["clGetProgramInfo"];
  int (*release_program)(Handle) = library["clReleaseProgram"];
  Handle (*create_kernel)(Handle, const char*, int*) = library["clCreateKernel"];
  int (*release_kernel)(Handle) = library["clReleaseKernel"];
  int (*kernel_info)(Handle, Handle, unsigned, Size, void*, Size*) = library["clGetKernelWorkGroupInfo"];
  int (*set_argument)(Handle, unsigned, Size, const void*) = library["clSetKernelArg"];
  int (*launch)(Queue, Handle, unsigned, const Size*, const Size*, const Size*, unsigned, const Handle*,
                Handle*) = library["clEnqueueNDRangeKernel"];
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

bool is_out_of_memory(int status) { return status == Api::allocation_failure || status == Api::out_of_host_memory; }

void check(int status, std::string_view doing) {
  require<OutOfMemoryError>(!is_out_of_memory(status), "OpenCL ran out of memory while {}", doing);
  require<DeviceError>(status == 0, "OpenCL failed while {} (error {})", doing, status);
}

/// Calls a function that reports its status through a last parameter.
Handle create(std::string_view doing, auto function, auto... arguments) {
  int status = 0;
  Handle handle = function(arguments..., &status);
  check(status, doing);
  return handle;
}

template <class T>
T query(auto function, auto... arguments) {
  T value{};
  if constexpr (std::is_same_v<T, std::string>) {
    Size size = 0;
    check(function(arguments..., 0, nullptr, &size), "asking for a name");
    value.resize(size);
    check(function(arguments..., size, value.data(), nullptr), "asking for a name");
    std::erase(value, '\0');
  } else {
    check(function(arguments..., sizeof value, &value, nullptr), "asking for a limit");
  }
  return value;
}

/// What a listing function finds. It reports finding nothing as an error.
std::vector<Handle> list(auto function, auto... arguments) {
  unsigned count = 0;
  if (function(arguments..., 0, nullptr, &count) != 0 || count == 0) return {};
  std::vector<Handle> found(count);
  check(function(arguments..., count, found.data(), nullptr), "listing devices");
  return found;
}

bool is_gpu(Handle device) {
  return (query<uint64_t>(api().device_info, device, Api::device_type) & Api::type_gpu) != 0;
}

/// GPUs come first.
const std::vector<Handle>& all_devices() {
  static const std::vector<Handle> devices = [] {
    std::vector<Handle> found;
    for (Handle platform : list(api().platforms)) {
      std::ranges::copy(list(api().devices, platform, Api::type_all), std::back_inserter(found));
    }
    std::ranges::stable_partition(found, is_gpu);
    return found;
  }();
  return devices;
}

class EventWatch final : public Stopwatch {
 public:
  explicit EventWatch(Handle event) : event_(event, api().release_event) {}

  Timing read() override {
    Handle event = event_.get();
    check(api().await(1, &event), "timing a kernel");
    const auto start = query<int64_t>(api().event_time, event, Api::command_start);
    const auto end = query<int64_t>(api().event_time, event, Api::command_end);
    return {static_cast<double>(start) / 1e9, static_cast<double>(end - start) / 1e9};
  }

 private:
  Owned event_;
};

class OpenclModule final : public Module {
 public:
  OpenclModule(Handle program, Handle device, const std::string& entry)
      : kernel_(create("finding a kernel", api().create_kernel, program, entry.c_str())),
        max_group_size_(static_cast<int>(query<Size>(api().kernel_info, kernel_, device, Api::kernel_max_group_size))) {
  }
  ~OpenclModule() override { api().release_kernel(kernel_); }

  int max_group_size() const override { return max_group_size_; }

  std::unique_ptr<Stopwatch> launch(const LaunchConfig& launch) override {
    unsigned slot = 0;
    const auto pass = [&](const auto& argument) {
      check(api().set_argument(kernel_, slot++, sizeof argument, static_cast<const void*>(&argument)),
            "passing an argument");
    };
    std::ranges::for_each(launch.buffers, pass);
    std::ranges::for_each(launch.arguments, pass);
    const Size local = launch.group_size;
    const Size global = local * launch.groups;
    Handle event = nullptr;
    check(api().launch(launch.queue, kernel_, 1, nullptr, &global, &local, 0, nullptr,
                       launch.is_timed ? &event : nullptr),
          "launching a kernel");
    auto stopwatch = launch.is_timed ? std::make_unique<EventWatch>(event) : nullptr;
    // A queue has no limit of its own, and a loop that never reads would fill memory with commands.
    check((++launches_ % launches_between_waits == 0 ? api().finish : api().flush)(launch.queue), "launching a kernel");
    return stopwatch;
  }

 private:
  static constexpr int launches_between_waits = 256;

  Handle kernel_;
  int max_group_size_;
  int64_t launches_ = 0;
};

class OpenclDriver final : public Driver {
 public:
  explicit OpenclDriver(int index) : device_(all_devices()[index]) {
    const auto largest_group = std::min<int64_t>(ask<Size>(Api::device_max_group_size), 1024);
    info_ = {.description = ask<std::string>(Api::device_name),
             .version = ask<std::string>(Api::device_version) + ", driver " + ask<std::string>(Api::driver_version),
             .serial = std::to_string(index),
             .target = Target::gpu(Language::opencl, ask<int>(Api::device_max_compute_units),
                                   static_cast<int>(floor_pow2(largest_group))),
             .capacity = ask<int64_t>(Api::device_memory_size),
             // PoCL finishes compiling a kernel after its launch has returned.
             .must_be_idle_at_exit = true};
    info_.target.has_float64 = ask<uint64_t>(Api::device_double_config) != 0;
    // The simulator divides as the host does, but does not say so.
    require<DeviceError>((ask<uint64_t>(Api::device_float_config) & Api::has_exact_divide_and_sqrt) != 0 ||
                             info_.description == "Oclgrind Simulator",
                         "{} lacks correctly rounded division, so its bits would differ", info_.description);
    context_ = create("making a context", api().create_context, nullptr, 1U, &device_, nullptr, nullptr);
  }

  Memory allocate(int64_t bytes) override {
    int status = 0;
    Memory memory = api().create_buffer(context_, Api::read_write, bytes, nullptr, &status);
    if (is_out_of_memory(status) || status == Api::invalid_buffer_size) return nullptr;
    check(status, "allocating");
    return memory;
  }
  void release(Memory memory, int64_t /*bytes*/) noexcept override { api().release_buffer(memory); }

  Queue create_queue() override {
    return create("making a queue", api().create_queue, context_, device_, Api::queue_profiling);
  }
  void destroy_queue(Queue queue) noexcept override {
    api().finish(queue);
    api().release_queue(queue);
  }
  void synchronize(Queue queue) override { check(api().finish(queue), "waiting for a queue"); }

  void wait(Queue waiter, Queue other) override {
    Handle event = nullptr;
    check(api().marker(other, 0, nullptr, &event), "recording an event");
    const Owned owner(event, api().release_event);
    check(api().flush(other), "recording an event");
    check(api().barrier(waiter, 1, &event, nullptr), "ordering two queues");
  }

  void upload_at(Queue queue, Memory to, int64_t offset, std::span<const std::byte> from) override {
    check(api().write(queue, to, 1, offset, from.size(), from.data(), 0, nullptr, nullptr), "copying to the device");
  }
  void download(Queue queue, std::span<std::byte> to, Memory from, int64_t offset) override {
    check(api().read(queue, from, 1, offset, to.size(), to.data(), 0, nullptr, nullptr), "copying to the host");
  }

  std::string compiler_identity() override {
    return fmt::format("{}\n{}\n{}\n{}", options, info_.description, info_.version, barrier_prelude_);
  }

  std::string compile(const std::string& source) override {
    const std::string whole =
        std::string(source.find("barrier(") != std::string::npos ? barrier_prelude_ : "") + source;
    const char* text = whole.c_str();
    const Owned program = build(create("reading source", api().from_source, context_, 1U, &text, nullptr));
    std::string binary(query<Size>(api().program_info, program.get(), Api::program_binary_sizes), '\0');
    char* destination = binary.data();
    check(api().program_info(program.get(), Api::program_binaries, sizeof destination, static_cast<void*>(&destination),
                             nullptr),
          "fetching a binary");
    return binary;
  }

  std::unique_ptr<Module> load(const std::string& binary, const std::string& entry) override {
    const char* bytes = binary.data();
    const Size size = binary.size();
    const Owned program =
        build(create("loading a kernel", api().from_binary, context_, 1U, &device_, &size, &bytes, nullptr));
    return std::make_unique<OpenclModule>(program.get(), device_, entry);
  }

 private:
  static constexpr const char* options = "-cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt -w";

  template <class T>
  T ask(unsigned property) const {
    return query<T>(api().device_info, device_, property);
  }

  Owned build(Handle program) {
    Owned owner(program, api().release_program);
    // On a signal, LLVM deletes the files that it is writing, and the build can fail before the signal is noted here.
    for (int attempt = 0; attempt < 2; ++attempt) {
      if (api().build(program, 1, &device_, options, nullptr, nullptr) == 0) return owner;
      interrupts::check();
    }
    fail<DeviceError>("OpenCL cannot build a kernel for {}: {}", info_.description,
                      query<std::string>(api().build_info, program, device_, Api::program_build_log));
  }

  Handle device_;
  /// A CPU saves each thread's values at a barrier. PoCL on LLVM 15 may pack bools into a vector there, and then read a
  /// whole byte for one bit. It cannot pack volatile ones.
  std::string_view barrier_prelude_ = is_gpu(device_) ? "" : "#define bool volatile bool\n";
  Handle context_ = nullptr;
};

}  // namespace

const Backend opencl{[] { return length(all_devices()); },
                     [](int index) -> std::unique_ptr<Driver> { return std::make_unique<OpenclDriver>(index); },
                     [](int index) { return is_gpu(all_devices()[index]); }};

}  // namespace isobit::driver
