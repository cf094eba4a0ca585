#pragma once

#include <array>
#include <filesystem>
#include <string_view>

namespace isobit {

/// The folders in the cache. The last holds only drafts.
inline constexpr auto cache_shelves = std::to_array<std::string_view>({"kernels", "self-tests", "scratch"});

/// One of those, made if need be. What is there gets run, so this throws FileError if others can write the shelf or the
/// cache.
std::filesystem::path cache_shelf(std::string_view name);

}  // namespace isobit
