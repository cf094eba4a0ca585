#pragma once

#include <filesystem>
#include <string_view>

#include "base/integers.h"

namespace isobit::runtime {

/// Follows the hash in an entry's name. The folder may be one with a user's files too, and those are never touched.
inline constexpr std::string_view cache_entry_suffix = ".isobit";

/// Deletes the entries that were used longest ago, so that one of this size stays within the cache's limit, and the
/// drafts of killed processes. False if it is too large to keep.
bool make_room_in_cache(const std::filesystem::path& root, int64_t bytes);

}  // namespace isobit::runtime
