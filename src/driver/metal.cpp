#include <cstring>
#include <list>
#include <vector>

#include "base/check.h"
#include "driver/metal_queue.h"

// The selectors and constants are those of Apple's metal-cpp.
namespace isobit::driver {
namespace {

using namespace objc;

/// MTLSize.
struct MetalSize {
  Count width;
  Count height = 1;
  Count depth = 1;
};

constexpr Count shared_storage = 0;
constexpr Count language_3_0 = 3 << 16;
/// A kernel has 31 buffer slots, and its arguments take the last.
constexpr int argument_slot = 30;

/// Never released, like the devices that isobit opens.
const std::vector<Id>& all_devices() {
  static const std::vector<Id> devices = [] {
    Id (*const copy_all)() = objc::framework()["MTLCopyAllDevices"];
    Id (*const create_default)() = objc::framework()["MTLCreateSystemDefaultDevice"];
    const objc::AutoreleasePool pool;
    Id array = copy_all();
    std::vector<Id> found(array != nullptr ? send<Count>(array, "count") : 0);
    for (Count i = 0; i < found.size(); ++i) found[i] = send(array, "objectAtIndex:", i);
    // The list can be empty in a virtual machine that has a GPU.
    if (Id only = found.empty() ? create_default() : nullptr) found.push_back(only);
    return found;
  }();
  return devices;
}

MetalQueue& queue_of(Queue queue) { return *static_cast<MetalQueue*>(queue); }

class MetalModule final : public Module {
 public:
  explicit MetalModule(Owned pipeline)
      : pipeline_(std::move(pipeline)),
        max_group_size_(static_cast<int>(send<Count>(pipeline_.get(), "maxTotalThreadsPerThreadgroup"))) {}

  int max_group_size() const override { return max_group_size_; }

  std::unique_ptr<Stopwatch> launch(const LaunchConfig& launch) override {
    static const objc::Selector set_pipeline("setComputePipelineState:");
    static const objc::Selector set_buffer("setBuffer:offset:atIndex:");
    static const objc::Selector set_bytes("setBytes:length:atIndex:");
    static const objc::Selector dispatch("dispatchThreadgroups:threadsPerThreadgroup:");
    arguments_.assign(1, 0);
    arguments_.insert(arguments_.end(), launch.arguments.begin(), launch.arguments.end());
    const auto encode = [&](Id encoder) {
      send<void>(encoder, set_pipeline, pipeline_.get());
      for (Count slot = 0; slot < launch.buffers.size(); ++slot)
        send<void>(encoder, set_buffer, launch.buffers[slot], Count{0}, slot);
      launch.in_pieces(UINT32_MAX, [&](Count first, Count count) {
        arguments_[0] = first;
        send<void>(encoder, set_bytes, arguments_.data(), Count{arguments_.size() * sizeof(uint64_t)},
                   Count{argument_slot});
        send<void>(encoder, dispatch, MetalSize{count}, MetalSize{static_cast<Count>(launch.group_size)});
      });
    };
    return queue_of(launch.queue).add(encode, launch.is_timed);
  }

 private:
  Owned pipeline_;
  int max_group_size_;
  std::vector<uint64_t> arguments_;
};

class MetalDriver final : public Driver {
 public:
  explicit MetalDriver(Id device) : device_(device) {
    const objc::AutoreleasePool pool;
    Id process = send(objc::find_class("NSProcessInfo"), "processInfo");
    info_ = {.description = objc::read_string(send(device, "name")),
             .version = "macOS " + objc::read_string(send(process, "operatingSystemVersionString")),
             .serial = std::to_string(send<uint64_t>(device, "registryID")),
             // Metal does not tell the number of cores. Apple's GPUs have 7 to 80.
             .target = Target::gpu(Language::metal, 32),
             .capacity = static_cast<int64_t>(send<uint64_t>(device, "recommendedMaxWorkingSetSize")),
             .most_buffers = argument_slot};
    longest_buffer_ = send<Count>(device, "maxBufferLength");
    options_ = Owned(send(send(objc::find_class("MTLCompileOptions"), "alloc"), "init"));
    send<void>(options_.get(), "setFastMathEnabled:", false);
    send<void>(options_.get(), "setLanguageVersion:", language_3_0);
  }

  Memory allocate(int64_t bytes) override {
    if (std::cmp_greater(bytes, longest_buffer_)) return nullptr;
    const objc::AutoreleasePool pool;
    return send(device_, "newBufferWithLength:options:", static_cast<Count>(bytes), shared_storage);
  }
  // A command buffer keeps its own references.
  void release(Memory memory, int64_t /*bytes*/) noexcept override { const Owned last(memory); }

  Queue create_queue() override {
    const std::scoped_lock lock(mutex_);
    return &queues_.emplace_back(device_);
  }
  void destroy_queue(Queue queue) noexcept override {
    std::list<MetalQueue> finished_after_unlocking;
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(queues_, [&](const MetalQueue& each) { return &each == queue; });
    finished_after_unlocking.splice(finished_after_unlocking.end(), queues_, found);
  }
  void submit() override {
    const std::scoped_lock lock(mutex_);
    for (MetalQueue& queue : queues_) queue.submit();
  }
  void synchronize(Queue queue) override { queue_of(queue).synchronize(); }
  void wait(Queue waiter, Queue other) override { queue_of(waiter).wait_for(queue_of(other)); }

  void upload_at(Queue queue, Memory to, int64_t offset, std::span<const std::byte> from) override {
    std::memcpy(contents_after(queue, to) + offset, from.data(), from.size());
  }
  void download(Queue queue, std::span<std::byte> to, Memory from, int64_t offset) override {
    std::memcpy(to.data(), contents_after(queue, from) + offset, to.size());
  }

  std::string compiler_identity() override { return info_.version + ", Metal 3.0, no fast math"; }
  // The system has a cache of its own, and gives out no binary.
  std::string compile(const std::string& source) override { return source; }

  std::unique_ptr<Module> load(const std::string& source, const std::string& entry) override {
    const objc::AutoreleasePool pool;
    Id error = nullptr;
    const auto made = [&](Id object, std::string_view what) {
      if (object == nullptr) fail<DeviceError>("Metal cannot {} {}: {}", what, entry, objc::describe_error(error));
      // Success may leave warnings there.
      error = nullptr;
      return Owned(object);
    };
    const Owned library =
        made(send(device_, "newLibraryWithSource:options:error:", objc::make_string(source), options_.get(), &error),
             "compile");
    const Owned function = made(send(library.get(), "newFunctionWithName:", objc::make_string(entry)), "find");
    Owned pipeline =
        made(send(device_, "newComputePipelineStateWithFunction:error:", function.get(), &error), "make a pipeline of");
    const auto width = send<Count>(pipeline.get(), "threadExecutionWidth");
    require<DeviceError>(width > 0 && width % info_.target.warp_size == 0,
                         "{} runs {} in SIMD-groups of {}, and isobit needs {}; use the CPU", info_.description, entry,
                         width, info_.target.warp_size);
    return std::make_unique<MetalModule>(std::move(pipeline));
  }

 private:
  /// The host shares the memory, so a copy only has to wait its turn.
  static std::byte* contents_after(Queue queue, Memory buffer) {
    queue_of(queue).synchronize();
    const objc::AutoreleasePool pool;
    return send<std::byte*>(buffer, "contents");
  }

  Id device_;
  Count longest_buffer_ = 0;
  Owned options_;
  std::mutex mutex_;
  std::list<MetalQueue> queues_;
};

}  // namespace

const Backend metal{
    [] { return length(all_devices()); },
    [](int index) -> std::unique_ptr<Driver> { return std::make_unique<MetalDriver>(all_devices()[index]); }};

}  // namespace isobit::driver
