#pragma once

#include <array>
#include <cstdint>

#include "driver/driver.h"

// What CUDA and HIP share: their calls differ in name, but not in signature, flags or the meaning of a status.
namespace isobit::driver {

/// Declared here so that building needs no toolkit.
struct StreamApi {
  using Handle = void*;
  using Size = std::size_t;
  /// What makes one device the calling thread's own.
  using Context = std::intptr_t;

  static constexpr int out_of_memory = 2;
  static constexpr int no_device = 100;
  static constexpr int not_ready = 600;
  /// These refuse a call because some stream is being captured into a graph.
  static constexpr int first_capture_error = 900;
  static constexpr int last_capture_error = 908;

  const char* name;
  const char* (*describe)(int status);
  /// Gives what `leave` takes to restore the thread's state, which other libraries share.
  Context (*enter)(Context context);
  void (*leave)(Context outer);

  int (*synchronize_device)();
  int (*allocate)(Memory*, Size);
  int (*release)(Memory);
  int (*upload)(Memory, const void*, Size, Queue);
  int (*download)(void*, Memory, Size, Queue);
  int (*stream_create)(Queue*, unsigned);
  int (*stream_destroy)(Queue);
  int (*stream_synchronize)(Queue);
  int (*stream_wait)(Queue, Handle, unsigned);
  int (*stream_is_capturing)(Queue, int*);
  int (*event_create)(Handle*, unsigned);
  int (*event_destroy)(Handle);
  int (*event_record)(Handle, Queue);
  int (*event_query)(Handle);
  int (*event_synchronize)(Handle);
  int (*event_milliseconds)(float*, Handle, Handle);
  int (*module_load)(Handle*, const void*);
  int (*module_unload)(Handle);
  int (*module_function)(Handle*, Handle, const char*);
  int (*function_attribute)(int*, int, Handle);
  int (*launch)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Queue, const void**,
                void**);

  void check(int status, std::string_view doing) const;
};

/// Implements everything in a driver except its compiler.
class StreamDriver : public Driver {
 public:
  bool can_share() const override { return true; }
  Memory allocate(int64_t bytes) override;
  void release(Memory memory, int64_t bytes) noexcept override;
  Queue create_queue() override;
  void destroy_queue(Queue queue) noexcept override;
  void synchronize(Queue queue) override;
  void synchronize_all() noexcept override;
  void wait(Queue waiter, Queue other) override;
  std::unique_ptr<Event> record(Queue queue) override;
  void upload_at(Queue queue, Memory to, int64_t offset, std::span<const std::byte> from) override;
  void download(Queue queue, std::span<std::byte> to, Memory from, int64_t offset) override;
  std::unique_ptr<Module> load(const std::string& binary, const std::string& entry) override;

 protected:
  struct Grid {
    int64_t most_groups;
    /// Kernels take the number of their first group before all else, so a larger launch goes in pieces.
    bool goes_in_pieces;
  };

  StreamDriver(const StreamApi& api, StreamApi::Context context, Grid grid)
      : api_(api), context_(context), grid_(grid) {}

  /// Makes the device the calling thread's own for a while.
  class Entered : Immovable {
   public:
    explicit Entered(const StreamDriver& driver) : api_(driver.api_), outer_(api_.enter(driver.context_)) {}
    ~Entered() { api_.leave(outer_); }

   private:
    const StreamApi& api_;
    StreamApi::Context outer_;
  };

  /// What the API takes to launch a module of this driver's. It holds until that module's next launch.
  struct KernelParameters {
    StreamApi::Handle function;
    unsigned dynamic_bytes;
    const void** parameters;
  };
  static KernelParameters call_of(Module& module, const LaunchConfig& launch);

  /// Another library's graph would keep addresses that the pool gives out again, and would run nothing now.
  void require_no_capture(Queue queue) const;

  // Only kernels for CUDA have tensor maps, or start early.
  /// CUtensorMap.
  struct alignas(64) EncodedMap {
    std::array<uint64_t, 16> opaque;
  };
  virtual void encode(const mma::TensorMap& /*map*/, const LaunchConfig& /*launch*/, EncodedMap& /*to*/) const {}
  virtual void launch_early(const KernelParameters& /*call*/, const LaunchConfig& /*launch*/) const {}
  virtual void set_up(StreamApi::Handle /*function*/, int /*dynamic_bytes*/) {}
  virtual int max_cluster_size(StreamApi::Handle /*function*/, int /*group_size*/) { return 1; }

 private:
  class Kernel;
  class EventPair;
  class Recorded;
  using OwnedEvent = std::shared_ptr<void>;

  OwnedEvent create_event(unsigned flags) const;

  const StreamApi& api_;
  StreamApi::Context context_;
  Grid grid_;
  OwnedEvent edge_;
  /// Events tell only the time between them, and as a float, so the clock goes from each reading to the next.
  OwnedEvent last_read_;
  double last_read_time_ = 0;
};

}  // namespace isobit::driver
