#pragma once

#include <string>
#include <vector>

#include "base/interrupts.h"
#include "base/threads.h"
#include "isobit/device.h"

// What the bindings need of devices and threads. They use the two headers of base/ above as well.
namespace isobit::bridge {

/// The stream that ops on the device are now recorded for.
Stream current_stream(Device device);

/// DLPack's numbers for a device and for its default streams.
struct DlpackDevice {
  static constexpr int host = 1;

  int type = host;
  int index = 0;
  /// The numbers of the two default streams. Any other number below 3 is invalid.
  std::optional<int> legacy_stream{};
  std::optional<int> per_thread_stream{};
};
DlpackDevice to_dlpack(Device device);
/// Gives nothing if isobit cannot share memory with that type of device.
std::optional<Device> from_dlpack(int type, int index);

/// Stops the work of all other threads for good, and waits for whatever must not run while the process exits.
void prepare_for_exit() noexcept;

/// Runs the `isobit` command with the arguments after the program's name, and returns its exit status.
int run_command(const std::vector<std::string>& arguments);

}  // namespace isobit::bridge
