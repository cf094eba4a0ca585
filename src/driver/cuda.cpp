#include <array>
#include <limits>

#include "base/check.h"
#include "base/platform.h"
#include "driver/rtc.h"
#include "driver/stream_driver.h"
#include "mma/instructions.h"

namespace isobit::driver {
namespace {

using Context = StreamApi::Context;
using Handle = StreamApi::Handle;

/// No schedule uses larger clusters.
constexpr int largest_cluster = 16;

const char* describe(int status);
Context enter(Context context);
void leave(Context has_entered);

/// CUDA_KERNEL_NODE_PARAMS_v2.
struct GraphNode {
  Handle function;
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  const void** parameters;
  std::array<Handle, 3> unused{};
};

/// CUlaunchConfig.
struct LaunchShape {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Queue stream = nullptr;
  Handle attributes = nullptr;
  unsigned attribute_count = 0;
};

/// CUlaunchAttribute, for one whose value is an int.
struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

/// The part of the CUDA driver API in use.
struct Api {
  static constexpr int function_static_bytes = 1;
  static constexpr int function_most_dynamic_bytes = 8;
  static constexpr int multiprocessor_count = 16;
  static constexpr int capability_major = 75;
  static constexpr int capability_minor = 76;
  static constexpr int most_shared_bytes = 97;
  static constexpr int function_large_clusters = 14;
  static constexpr int launch_may_overlap = 6;
  static constexpr int map_of_uint16 = 1;
  static constexpr int map_swizzle_128 = 3;
  static constexpr int map_promotion_256 = 3;
  /// What a toolkit installs to link against.
  static constexpr int stub_library = 34;

  platform::Library library{{platform::library_name("cuda", "1")}};
  int (*init)(unsigned) = library["cuInit"];
  int (*error_string)(int, const char**) = library["cuGetErrorString"];
  int (*driver_version)(int*) = library["cuDriverGetVersion"];
  int (*device_count)(int*) = library["cuDeviceGetCount"];
  int (*device_get)(int*, int) = library["cuDeviceGet"];
  int (*device_name)(char*, int, int) = library["cuDeviceGetName"];
  int (*device_uuid)(char*, int) = library["cuDeviceGetUuid_v2"];
  int (*device_attribute)(int*, int, int) = library["cuDeviceGetAttribute"];
  int (*device_memory)(std::size_t*, int) = library["cuDeviceTotalMem_v2"];
  int (*context_retain)(Context*, int) = library["cuDevicePrimaryCtxRetain"];
  int (*context_current)(Context*) = library["cuCtxGetCurrent"];
  int (*context_push)(Context) = library["cuCtxPushCurrent_v2"];
  int (*context_pop)(Context*) = library["cuCtxPopCurrent_v2"];
  int (*set_function_attribute)(Handle, int, int) = library["cuFuncSetAttribute"];
  int (*potential_cluster_size)(int*, Handle, const LaunchShape*) = library["cuOccupancyMaxPotentialClusterSize"];
  int (*encode_tensor_map)(void*, int, unsigned, Memory, const uint64_t*, const uint64_t*, const unsigned*,
                           const unsigned*, int, int, int, int) = library["cuTensorMapEncodeTiled"];
  int (*launch_with)(const LaunchShape*, Handle, const void**, void**) = library["cuLaunchKernelEx"];
  int (*graph_create)(Handle*, unsigned) = library["cuGraphCreate"];
  int (*graph_destroy)(Handle) = library["cuGraphDestroy"];
  int (*graph_add)(Handle*, Handle, const Handle*, std::size_t, const GraphNode*) = library["cuGraphAddKernelNode_v2"];
  int (*graph_instantiate)(Handle*, Handle, unsigned long long) = library["cuGraphInstantiateWithFlags"];
  int (*instance_destroy)(Handle) = library["cuGraphExecDestroy"];
  int (*instance_set)(Handle, Handle, const GraphNode*) = library["cuGraphExecKernelNodeSetParams_v2"];
  int (*instance_launch)(Handle, Queue) = library["cuGraphLaunch"];
  StreamApi common{.name = "CUDA",
                   .describe = describe,
                   .enter = enter,
                   .leave = leave,
                   .synchronize_device = library["cuCtxSynchronize"],
                   .allocate = library["cuMemAlloc_v2"],
                   .release = library["cuMemFree_v2"],
                   .upload = library["cuMemcpyHtoDAsync_v2"],
                   .download = library["cuMemcpyDtoHAsync_v2"],
                   .stream_create = library["cuStreamCreate"],
                   .stream_destroy = library["cuStreamDestroy_v2"],
                   .stream_synchronize = library["cuStreamSynchronize"],
                   .stream_wait = library["cuStreamWaitEvent"],
                   .stream_is_capturing = library["cuStreamIsCapturing"],
                   .event_create = library["cuEventCreate"],
                   .event_destroy = library["cuEventDestroy_v2"],
                   .event_record = library["cuEventRecord"],
                   .event_query = library["cuEventQuery"],
                   .event_synchronize = library["cuEventSynchronize"],
                   .event_milliseconds = library["cuEventElapsedTime"],
                   .module_load = library["cuModuleLoadData"],
                   .module_unload = library["cuModuleUnload"],
                   .module_function = library["cuModuleGetFunction"],
                   .function_attribute = library["cuFuncGetAttribute"],
                   .launch = library["cuLaunchKernel"]};

  void check(int status, std::string_view doing) const { common.check(status, doing); }
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

const char* describe(int status) {
  const char* reason = nullptr;
  api().error_string(status, &reason);
  return reason;
}

Context enter(Context context) {
  Context current = 0;
  const bool is_current = api().context_current(&current) == 0 && current == context;
  return !is_current && api().context_push(context) == 0 ? 1 : 0;
}

void leave(Context has_entered) {
  Context popped = 0;
  if (has_entered != 0) api().context_pop(&popped);
}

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

Target target_of(int device, const Nvrtc& compiler) {
  Target target = cuda_target(architecture_of(device));
  target.multiprocessors = attribute_of(device, Api::multiprocessor_count);
  target.shared_bytes = attribute_of(device, Api::most_shared_bytes);
  if (!compiler.has_clusters()) target.max_cluster_size = 1;
  return target;
}

/// It is 12040 for version 12.4.
int driver_version() {
  int version = 0;
  api().check(api().driver_version(&version), "querying the driver");
  return version;
}

Context primary_context(int device) {
  Context context = 0;
  api().check(api().context_retain(&context, device), "making a context");
  return context;
}

class CudaDriver final : public StreamDriver {
 public:
  CudaDriver(int device, Nvrtc compiler)
      : StreamDriver(api().common, primary_context(device),
                     {.most_groups = std::numeric_limits<int>::max(), .goes_in_pieces = false}),
        device_(device),
        compiler_(std::move(compiler)) {
    std::array<char, 256> name{};
    std::string uuid(16, '\0');
    std::size_t capacity = 0;
    api().check(api().device_uuid(uuid.data(), device), "querying a device");
    api().check(api().device_name(name.data(), length(name), device), "querying a device");
    api().check(api().device_memory(&capacity, device), "querying a device");
    info_ = {.description = name.data(),
             .version = fmt::format("CUDA {}.{}", driver_version() / 1000, driver_version() % 1000 / 10),
             // A process may be given only some of a GPU's multiprocessors, and then smaller clusters fit.
             .serial = uuid + std::to_string(attribute_of(device, Api::multiprocessor_count)),
             .target = target_of(device, compiler_),
             .capacity = static_cast<int64_t>(capacity),
             .takes_members = true};
  }

  std::string compiler_identity() override { return compiler_.identity(); }
  std::string compile(const std::string& source) override { return compiler_.compile(source); }

  std::unique_ptr<Sequence> create_sequence() override { return std::make_unique<Graph>(*this); }

 protected:
  void encode(const mma::TensorMap& map, const LaunchConfig& launch, EncodedMap& to) const override {
    constexpr int element_bytes = 2;
    std::array<uint64_t, mma::TensorMap::most_rank> strides{};
    std::ranges::transform(map.strides(launch.arguments).subspan(1), strides.begin(),
                           [](uint64_t stride) { return stride * element_bytes; });
    const std::array<unsigned, mma::TensorMap::most_rank> box{mma::Panel::side, static_cast<unsigned>(map.lines), 1, 1,
                                                              1};
    const std::array<unsigned, mma::TensorMap::most_rank> steps{1, 1, 1, 1, 1};
    std::byte* start =
        static_cast<std::byte*>(launch.buffers[map.memory]) + map.offset(launch.arguments) * element_bytes;
    api().check(api().encode_tensor_map(&to, Api::map_of_uint16, map.rank, start, map.sizes(launch.arguments).data(),
                                        strides.data(), box.data(), steps.data(), 0, Api::map_swizzle_128,
                                        Api::map_promotion_256, 0),
                "describing an operand");
  }

  void launch_early(const KernelParameters& call, const LaunchConfig& launch) const override {
    LaunchAttribute overlap{Api::launch_may_overlap, {1}};
    const LaunchShape shape{{static_cast<unsigned>(launch.groups), 1, 1},
                            {static_cast<unsigned>(launch.group_size), 1, 1},
                            call.dynamic_bytes,
                            launch.queue,
                            &overlap,
                            1};
    api().check(api().launch_with(&shape, call.function, call.parameters, nullptr), "launching a kernel");
  }

  void set_up(Handle function, int dynamic_bytes) override {
    // Where this is refused, `max_cluster_size` gives a size that does not need it.
    if (info_.target.max_cluster_size > 1) api().set_function_attribute(function, Api::function_large_clusters, 1);
    if (dynamic_bytes > 0) {
      api().check(api().set_function_attribute(function, Api::function_most_dynamic_bytes, dynamic_bytes),
                  "setting a kernel up");
    }
  }

  int max_cluster_size(Handle function, int group_size) override {
    if (info_.target.max_cluster_size == 1) return 1;
    // With all the shared memory that a group may have, no two groups fit on one multiprocessor.
    int static_bytes = 0;
    api().check(api().common.function_attribute(&static_bytes, Api::function_static_bytes, function),
                "querying a kernel");
    const int dynamic_bytes = attribute_of(device_, Api::most_shared_bytes) - static_bytes;
    set_up(function, dynamic_bytes);
    const LaunchShape shape{
        {largest_cluster, 1, 1}, {static_cast<unsigned>(group_size), 1, 1}, static_cast<unsigned>(dynamic_bytes)};
    int size = 0;
    // A GPU with no clusters may answer with an error.
    return api().potential_cluster_size(&size, function, &shape) == 0 ? std::max(size, 1) : 1;
  }

 private:
  /// A chain of kernel nodes.
  class Graph final : public Sequence {
   public:
    explicit Graph(const CudaDriver& driver) : driver_(driver) {
      const Entered scope(driver_);
      Handle graph = nullptr;
      api().check(api().graph_create(&graph, 0), "making a graph");
      graph_ = {graph, api().graph_destroy};
    }

    void set(int step, Module& module, const LaunchConfig& launch) override {
      const Entered scope(driver_);
      const KernelParameters call = call_of(module, launch);
      const GraphNode node{call.function,
                           {static_cast<unsigned>(launch.groups), 1, 1},
                           {static_cast<unsigned>(launch.group_size), 1, 1},
                           call.dynamic_bytes,
                           call.parameters};
      if (step < length(nodes_))
        return api().check(api().instance_set(instance(), nodes_[step], &node), "updating a graph");
      Handle added = nullptr;
      api().check(api().graph_add(&added, graph_.get(), step > 0 ? &nodes_.back() : nullptr, step > 0 ? 1 : 0, &node),
                  "adding to a graph");
      nodes_.push_back(added);
    }

    void run(Queue queue) override {
      const Entered scope(driver_);
      driver_.require_no_capture(queue);
      api().check(api().instance_launch(instance(), queue), "launching a graph");
    }

   private:
    Handle instance() {
      if (instance_) return instance_.get();
      Handle made = nullptr;
      api().check(api().graph_instantiate(&made, graph_.get(), 0), "instantiating a graph");
      instance_ = {made, api().instance_destroy};
      return made;
    }

    const CudaDriver& driver_;
    std::shared_ptr<void> graph_;
    std::shared_ptr<void> instance_;
    std::vector<Handle> nodes_;
  };

  int device_;
  Nvrtc compiler_;
};

int count_devices() {
  const int status = api().init(0);
  if (status == StreamApi::no_device || status == Api::stub_library) return 0;
  api().check(status, "starting");
  int count = 0;
  api().check(api().device_count(&count), "counting devices");
  return count;
}

std::unique_ptr<Driver> open_device(int index) {
  const int device = device_handle(index);
  // A context takes much of a GPU's memory, so the compiler is found first.
  return std::make_unique<CudaDriver>(device, Nvrtc(driver_version() / 1000, architecture_of(device)));
}

}  // namespace

Target cuda_target(int architecture) {
  struct Card {
    int architecture;
    int multiprocessors;
    int shared_kibibytes;
    mma::Set instructions;
  };
  // The T4, A100, RTX 3090, RTX 4090, H100, B200 and RTX 5090. The float64 units of RTX cards are no faster than fma.
  constexpr auto cards = std::to_array<Card>({
      {75, 40, 64, 0},
      {80, 108, 163, mma::named("mma.ampere") | mma::named("mma.f64.8x8x4")},
      {86, 82, 99, mma::named("mma.ampere")},
      {89, 128, 99, mma::named("mma.ampere")},
      {90, 132, 227, mma::named("wgmma") | mma::named("mma.hopper") | mma::named("mma.f64.16x8x8")},
      {100, 148, 227, mma::named("mma.hopper") | mma::named("mma.f64.16x8x8")},
      {120, 170, 99, mma::named("mma.hopper")},
  });
  Card card = cards[0];
  for (const Card& each : cards) card = each.architecture <= architecture ? each : card;
  Target target = Target::gpu(architecture >= 90   ? Language::cuda_sm90
                              : architecture >= 80 ? Language::cuda_sm80
                                                   : Language::cuda,
                              card.multiprocessors);
  target.can_look_back = true;
  target.max_cluster_size = architecture >= 90 ? largest_cluster : 1;
  target.can_start_early = architecture >= 90;
  target.has_async_copies = architecture >= 80;
  // Later cards have them too, but only `wgmma` is fed by them.
  target.has_bulk_copies = architecture == 90;
  target.instructions = card.instructions;
  target.shared_bytes = card.shared_kibibytes << 10;
  return target;
}

const Backend cuda{count_devices, open_device};

}  // namespace isobit::driver
