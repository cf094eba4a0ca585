#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "bridge/runtime.h"
#include "runtime/device.h"

// The one place that knows the back ends by name, and the owner of every open device.
namespace isobit::runtime {

struct DeviceKind {
  std::string_view name;
  const driver::Backend* backend;
  /// The target that the interpreter plays, or that stands for the kind's devices in `explain`.
  std::optional<Target> model{};
  bool is_interpreted = false;
  bool is_listed = true;
  bridge::DlpackDevice dlpack{};

  std::string name_of(int index) const;
};

/// The kinds of device, in order of preference.
std::span<const DeviceKind> kinds();

struct Census {
  int count = 0;
  /// If the count is 0, this says why.
  std::string reason{};
  /// Whether a driver is installed but fails.
  bool is_broken = false;
};
Census count_devices(const DeviceKind& kind);

/// Opens a device even if it fails the self-test. A DeviceError gives the reason, but not the device's name.
Device& open_device(const DeviceKind& kind, int index);
/// Does the same for a name such as "hip:1", and puts that name in the error.
Device& open_device(std::string_view name);
std::vector<Device*> opened_devices();

/// A typical device of the named back end, for showing source without having one. Throws ValueError.
Target typical_target(std::string_view backend);

/// The state of a device, or of a back end that has no device.
struct Status {
  enum class State : std::uint8_t {
    ready,
    by_name,   // it only flushes subnormals
    unusable,  // it is there, but does not open or fails the self-test
    absent,
  };

  std::string name;
  State state;
  std::string reason;
  /// Null if it does not open.
  Device* device = nullptr;
};

/// Opens and tests the devices of every back end that users see.
std::vector<Status> survey();

}  // namespace isobit::runtime
