#pragma once

#include <cstdint>
#include <optional>

#include "isobit/device.h"

namespace isobit {

/// Limits the bytes that isobit may take on a device, for arrays and its memory pool together. `std::nullopt` lifts the
/// limit. An op that needs more throws OutOfMemoryError, and arrays that exist are kept in any case.
void set_memory_limit(std::optional<std::int64_t> limit, std::optional<Device> device = {});

/// Gives the memory that no array uses back to the system, on every device. Returns how many bytes that was.
std::int64_t release_memory();

}  // namespace isobit
