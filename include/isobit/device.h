#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "isobit/dtype.h"

namespace isobit {

namespace runtime {
class Device;
class Stream;
}  // namespace runtime

/// Where arrays live and kernels run: "cpu", "cuda", "cuda:1", "hip", "metal", "opencl" or "interp".
class Device {
 public:
  /// Throws DeviceError, with the reason, if there is no such device or it fails the self-test.
  Device(std::string_view name);
  Device(const char* name) : Device(std::string_view(name)) {}
  Device(const std::string& name) : Device(std::string_view(name)) {}
  explicit Device(runtime::Device& impl) : impl_(&impl) {}

  const std::string& name() const;
  /// The name of the hardware, for people to read.
  const std::string& description() const;
  /// Whether its arrays lie in the host's own memory.
  bool is_host() const;
  /// Whether it can hold arrays of this dtype.
  bool has(DType dtype) const;

  runtime::Device& impl() const { return *impl_; }
  bool operator==(const Device&) const = default;

 private:
  runtime::Device* impl_;
};

/// Every device on this machine that gives the right bits.
std::vector<Device> devices();

/// The device given to `set_default_device`, else the one in ISOBIT_DEVICE, else the first GPU that passes the
/// self-test, else the CPU.
Device default_device();
void set_default_device(Device device);

/// A queue of work on one device. Streams may overlap; isobit orders them wherever data flows between them.
class Stream {
 public:
  explicit Stream(std::optional<Device> device = {});
  explicit Stream(std::shared_ptr<runtime::Stream> impl) : impl_(std::move(impl)) {}

  /// Runs on the caller's cudaStream_t or hipStream_t, which must outlive this object and its copies.
  Stream(Device device, void* handle);

  Device device() const;
  /// Its cudaStream_t or hipStream_t, for ordering other work with it. Null on other devices.
  void* handle() const;
  /// Waits for the work launched on this stream.
  void synchronize() const;

  const std::shared_ptr<runtime::Stream>& impl() const { return impl_; }
  bool operator==(const Stream&) const = default;

 private:
  std::shared_ptr<runtime::Stream> impl_;
  /// Ends the use of the caller's handle.
  std::shared_ptr<void> loan_;
};

/// Waits for all work launched so far, on every device. Throws IndexError if a store has failed since the last wait.
void synchronize();

/// When the CPU compiles a kernel instead of interpreting it. GPUs always compile.
enum class Jit : std::uint8_t { automatic, always, never };

/// How work is done; no option changes a bit of any result. Unset fields keep their value.
struct Options {
  std::optional<bool> fusion{};
  /// The most CPU threads that one kernel may use.
  std::optional<int> threads{};
  std::optional<Jit> jit{};
  /// The stream for ops recorded on its device. The other options act when work is launched.
  std::optional<Stream> stream{};
};

/// Holds options in force on the calling thread until it is destroyed.
class [[nodiscard]] OptionsScope {
 public:
  explicit OptionsScope(const Options& changes);
  ~OptionsScope();
  OptionsScope(const OptionsScope&) = delete;
  OptionsScope& operator=(const OptionsScope&) = delete;

 private:
  Options outer_;
};

/// Use it as in `auto scope = options({.fusion = false});`.
inline OptionsScope options(const Options& changes) { return OptionsScope(changes); }

/// Totals for this process, over all devices.
struct Stats {
  /// Kernels that a compiler built.
  std::int64_t compiles = 0;
  /// Kernels that came from the disk cache instead.
  std::int64_t cache_hits = 0;
  /// Kernels run, compiled or interpreted.
  std::int64_t launches = 0;
  /// Bytes ever given to arrays and temporaries, from the memory pool or the system.
  std::int64_t allocated_bytes = 0;
  /// Bytes that they hold now.
  std::int64_t live_bytes = 0;
  /// The most that they have held at once.
  std::int64_t peak_bytes = 0;
};

Stats stats();

}  // namespace isobit
