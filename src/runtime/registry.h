#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "bridge/runtime.h"
#include "runtime/device.h"

// The one place that knows the back ends by name, and the owner of every open device.
namespace isobit::runtime {

struct Kind {
  std::string_view name;
  const driver::Backend* backend;
  /// The target that the interpreter plays, or that stands for the kind's devices in `explain`.
  std::optional<Target> model{};
  bool is_interpreted = false;
  bool is_listed = true;
  bridge::DlpackDevice dlpack{};

  std::string name_of(int index) const;
};

/// In order of preference.
std::span<const Kind> kinds();

struct Census {
  int count = 0;
  /// Why there is none.
  std::string reason{};
  /// A driver is installed, and fails.
  bool is_broken = false;
};
Census count_devices(const Kind& kind);

/// Whatever the self-test says of it. Throws a DeviceError that gives the reason, but not the device's name.
Device& open_device(const Kind& kind, int index);
/// The same from a name such as "hip:1", with that name in the error.
Device& open_device(std::string_view name);
std::vector<Device*> opened_devices();

/// A typical device of the named back end, for showing source without having one. Throws ValueError.
Target typical_target(std::string_view backend);

}  // namespace isobit::runtime
