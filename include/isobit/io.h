#pragma once

#include <filesystem>
#include <optional>

#include "isobit/array.h"

namespace isobit {

/// Reads a .npy file of any header version, byte order and memory order.
Array load(const std::filesystem::path& path, std::optional<Device> device = {});

/// Writes a .npy file at exactly this path. It appears whole or not at all.
void save(const std::filesystem::path& path, const Array& x);

}  // namespace isobit
