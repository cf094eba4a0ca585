#pragma once

#include <string>
#include <vector>

#include "runtime/device.h"

// Which devices may be used, and which is the default. This also defines most of isobit/device.h.
namespace isobit::runtime {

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
