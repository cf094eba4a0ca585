#include "driver/stream_driver.h"

#include <vector>

#include "base/check.h"

namespace isobit::driver {
namespace {

constexpr int function_max_threads = 0;
constexpr unsigned stream_non_blocking = 1;
constexpr unsigned event_with_timing = 0;
constexpr unsigned event_with_sleep = 1;
constexpr unsigned event_without_timing = 2;

constexpr std::string_view capture_advice =
    "isobit cannot run under a capture such as torch.cuda.graph, so call it outside, and replay it with isobit.compile";

}  // namespace

void StreamApi::check(int status, std::string_view doing) const {
  if (status == 0) return;
  const char* reason = describe(status);
  const std::string message =
      fmt::format("{} failed while {}: {} (error {})", name, doing, reason != nullptr ? reason : "unknown", status);
  if (status == out_of_memory) throw OutOfMemoryError(message);
  if (status >= first_capture_error && status <= last_capture_error)
    fail<DeviceError>("{}; {}", message, capture_advice);
  throw DeviceError(message);
}

class StreamDriver::EventPair final : public Stopwatch {
 public:
  explicit EventPair(StreamDriver& driver)
      : driver_(driver), start_(driver.create_event(event_with_timing)), end_(driver.create_event(event_with_timing)) {}

  void start(Queue queue) const { check(driver_.api_.event_record(start_.get(), queue)); }
  void stop(Queue queue) const { check(driver_.api_.event_record(end_.get(), queue)); }

  Timing read() override {
    const Entered scope(driver_);
    check(driver_.api_.event_synchronize(end_.get()));
    if (driver_.last_read_) driver_.last_read_time_ += seconds_between(driver_.last_read_, start_);
    driver_.last_read_ = start_;
    return {driver_.last_read_time_, seconds_between(start_, end_)};
  }

 private:
  void check(int status) const { driver_.api_.check(status, "timing a kernel"); }

  double seconds_between(const OwnedEvent& from, const OwnedEvent& to) const {
    float milliseconds = 0;
    check(driver_.api_.event_milliseconds(&milliseconds, from.get(), to.get()));
    return milliseconds / 1e3;
  }

  StreamDriver& driver_;
  OwnedEvent start_;
  OwnedEvent end_;
};

class StreamDriver::Recorded final : public Event {
 public:
  Recorded(const StreamDriver& driver, Queue queue)
      : driver_(driver), event_(driver.create_event(event_without_timing | event_with_sleep)) {
    driver_.api_.check(driver_.api_.event_record(event_.get(), queue), "recording an event");
  }

  bool is_done() noexcept override {
    const Entered scope(driver_);
    return driver_.api_.event_query(event_.get()) != StreamApi::not_ready;
  }

  void wait() noexcept override {
    const Entered scope(driver_);
    driver_.api_.event_synchronize(event_.get());
  }

 private:
  const StreamDriver& driver_;
  OwnedEvent event_;
};

class StreamDriver::Kernel final : public Module {
 public:
  Kernel(StreamDriver& driver, std::string binary, const std::string& entry)
      : driver_(driver), api_(driver.api_), binary_(std::move(binary)) {
    const Entered scope(driver_);
    api_.check(api_.module_load(&module_, binary_.c_str()), "loading a kernel");
    api_.check(api_.module_function(&function_, module_, entry.c_str()), "finding a kernel");
    driver_.set_up(function_, 0);
    api_.check(api_.function_attribute(&max_group_size_, function_max_threads, function_), "querying a kernel");
  }

  ~Kernel() override {
    const Entered scope(driver_);
    api_.module_unload(module_);
  }

  int max_group_size() const override { return max_group_size_; }

  int max_cluster_size() override {
    const Entered scope(driver_);
    return driver_.max_cluster_size(function_, max_group_size_);
  }

  void configure(const KernelNeeds& needs) override {
    const Entered scope(driver_);
    if (needs.dynamic_bytes > 0) driver_.set_up(function_, needs.dynamic_bytes);
    dynamic_bytes_ = needs.dynamic_bytes;
    for (const mma::TensorMap& map : needs.tensor_maps) maps_.emplace_back(map, EncodedMap{});
    starts_early_ = needs.starts_early;
    has_members_ = needs.has_members;
  }

  KernelParameters call(const LaunchConfig& launch) {
    const Grid grid = driver_.grid_;
    require<DeviceError>(grid.goes_in_pieces || launch.groups <= grid.most_groups,
                         "a launch of {} blocks is past {}'s limit; work on slices of the array", launch.groups,
                         api_.name);
    parameters_.clear();
    if (has_members_) {
      parameters_ = {static_cast<const void*>(launch.buffers.data()), launch.arguments.data()};
      return {function_, dynamic_bytes_, parameters_.data()};
    }
    if (grid.goes_in_pieces) parameters_.push_back(&first_group_);
    for (const Memory& buffer : launch.buffers) parameters_.push_back(static_cast<const void*>(&buffer));
    for (const uint64_t& argument : launch.arguments) parameters_.push_back(&argument);
    for (auto& [map, encoded] : maps_) {
      driver_.encode(map, launch, encoded);
      parameters_.push_back(&encoded);
    }
    return {function_, dynamic_bytes_, parameters_.data()};
  }

  std::unique_ptr<Stopwatch> launch(const LaunchConfig& launch) override {
    const Entered scope(driver_);
    const Grid grid = driver_.grid_;
    const void** parameters = call(launch).parameters;
    const auto dispatch = [&](int64_t first, int64_t count) {
      first_group_ = first;
      if (starts_early_) return driver_.launch_early({function_, dynamic_bytes_, parameters}, launch);
      api_.check(api_.launch(function_, count, 1, 1, launch.group_size, 1, 1, dynamic_bytes_, launch.queue, parameters,
                             nullptr),
                 "launching a kernel");
    };

    driver_.require_no_capture(launch.queue);
    auto stopwatch = launch.is_timed ? std::make_unique<EventPair>(driver_) : nullptr;
    if (stopwatch) stopwatch->start(launch.queue);
    grid.goes_in_pieces ? launch.in_pieces(grid.most_groups, dispatch) : dispatch(0, launch.groups);
    if (stopwatch) stopwatch->stop(launch.queue);
    return stopwatch;
  }

 private:
  StreamDriver& driver_;
  const StreamApi& api_;
  /// HIP may read it after loading.
  std::string binary_;
  StreamApi::Handle module_ = nullptr;
  StreamApi::Handle function_ = nullptr;
  int max_group_size_ = 0;
  unsigned dynamic_bytes_ = 0;
  bool starts_early_ = false;
  bool has_members_ = false;
  int64_t first_group_ = 0;
  std::vector<std::pair<mma::TensorMap, EncodedMap>> maps_;
  std::vector<const void*> parameters_;
};

StreamDriver::KernelParameters StreamDriver::call_of(Module& module, const LaunchConfig& launch) {
  return static_cast<Kernel&>(module).call(launch);
}

void StreamDriver::require_no_capture(Queue queue) const {
  int capture = 0;
  api_.check(api_.stream_is_capturing(queue, &capture), "querying a stream");
  require<DeviceError>(capture == 0, "the stream is being captured into a {} graph; {}", api_.name, capture_advice);
}

StreamDriver::OwnedEvent StreamDriver::create_event(unsigned flags) const {
  StreamApi::Handle event = nullptr;
  api_.check(api_.event_create(&event, flags), "making an event");
  return {event, api_.event_destroy};
}

Memory StreamDriver::allocate(int64_t bytes) {
  const Entered scope(*this);
  Memory memory = nullptr;
  const int status = api_.allocate(&memory, bytes);
  if (status == StreamApi::out_of_memory) return nullptr;
  api_.check(status, "allocating");
  return memory;
}

void StreamDriver::release(Memory memory, int64_t /*bytes*/) noexcept {
  const Entered scope(*this);
  api_.synchronize_device();
  api_.release(memory);
}

Queue StreamDriver::create_queue() {
  const Entered scope(*this);
  Queue queue = nullptr;
  api_.check(api_.stream_create(&queue, stream_non_blocking), "making a stream");
  return queue;
}

void StreamDriver::destroy_queue(Queue queue) noexcept {
  const Entered scope(*this);
  api_.stream_synchronize(queue);
  api_.stream_destroy(queue);
}

void StreamDriver::synchronize(Queue queue) {
  const Entered scope(*this);
  require_no_capture(queue);
  api_.check(api_.stream_synchronize(queue), "waiting for a stream");
}

void StreamDriver::synchronize_all() noexcept {
  const Entered scope(*this);
  api_.synchronize_device();
}

void StreamDriver::wait(Queue waiter, Queue other) {
  const Entered scope(*this);
  for (const Queue queue : {waiter, other}) require_no_capture(queue);
  // A wait takes the event's state at the call, so one event serves every edge.
  if (!edge_) edge_ = create_event(event_without_timing);
  api_.check(api_.event_record(edge_.get(), other), "recording an event");
  api_.check(api_.stream_wait(waiter, edge_.get(), 0), "ordering two streams");
}

std::unique_ptr<Event> StreamDriver::record(Queue queue) {
  const Entered scope(*this);
  require_no_capture(queue);
  return std::make_unique<Recorded>(*this, queue);
}

void StreamDriver::upload_at(Queue queue, Memory to, int64_t offset, std::span<const std::byte> from) {
  const Entered scope(*this);
  require_no_capture(queue);
  api_.check(api_.upload(static_cast<std::byte*>(to) + offset, from.data(), from.size(), queue),
             "copying to the device");
  // The source may be page-locked, and then the copy has not read it yet.
  synchronize(queue);
}

void StreamDriver::download(Queue queue, std::span<std::byte> to, Memory from, int64_t offset) {
  const Entered scope(*this);
  require_no_capture(queue);
  api_.check(api_.download(to.data(), static_cast<std::byte*>(from) + offset, to.size(), queue), "copying to the host");
  synchronize(queue);
}

std::unique_ptr<Module> StreamDriver::load(const std::string& binary, const std::string& entry) {
  return std::make_unique<Kernel>(*this, binary, entry);
}

}  // namespace isobit::driver
