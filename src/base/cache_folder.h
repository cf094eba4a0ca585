#pragma once

#include <array>
#include <filesystem>
#include <string_view>

namespace isobit {

/// The shelves are the cache's subfolders. "scratch" holds only temporary files.
inline constexpr auto cache_shelves = std::to_array<std::string_view>({"kernels", "self-tests", "scratch"});

/// Returns a shelf's path, and creates it if it is missing. Code from there gets run, so this throws FileError if other
/// users can write the shelf or the cache.
std::filesystem::path cache_shelf(std::string_view name);

}  // namespace isobit
