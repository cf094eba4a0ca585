#include "runtime/cache/disk.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>

#include "base/check.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/platform.h"

// An entry is a file named by the hash of its key. It holds a checksum of the key and the binary, then the binary.
// Its time of last change is that of its last use.
namespace isobit::runtime {
namespace {

/// Follows the hash in an entry's name. The folder may be one with a user's files too, and those are never touched.
constexpr std::string_view cache_entry_suffix = ".isobit";
constexpr int64_t usual_cache_bytes = int64_t{256} << 20;
/// Listing the cache can cost as much as a compile, so each listing frees this share of it for the next entries.
constexpr int cache_slack_share = 16;
/// No running process keeps a temporary file for this long.
constexpr std::chrono::hours age_of_stale_drafts{1};

int64_t cache_limit() {
  const auto given = platform::environment("ISOBIT_CACHE_LIMIT");
  if (!given) return usual_cache_bytes;
  constexpr auto units = std::to_array<std::string_view>({"", "K", "M", "G"});
  int64_t count = -1;
  const char* const rest = std::from_chars(given->data(), given->data() + given->size(), count).ptr;
  if (const auto* unit = std::ranges::find(units, rest); count >= 0 && unit != units.end()) {
    const auto shift = 10 * (unit - units.begin());
    return std::min(count, INT64_MAX >> shift) << shift;
  }
  warn_once(fmt::format("ISOBIT_CACHE_LIMIT is '{}', so the limit stays {}M; give bytes, or a size such as 500M or 2G",
                        *given, usual_cache_bytes >> 20));
  return usual_cache_bytes;
}

struct KeptEntry {
  std::filesystem::file_time_type used;
  int64_t bytes;
  std::filesystem::path path;
};

bool is_entry_name(std::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == hash_digits && name.substr(hash_digits) == cache_entry_suffix;
}

/// Other processes change the shelf meanwhile, so a file whose status cannot be read is skipped.
void sweep_shelf(const std::filesystem::path& shelf, std::vector<KeptEntry>& entries) {
  const auto now = std::filesystem::file_time_type::clock::now();
  std::error_code listing;
  for (std::filesystem::directory_iterator file(shelf, listing), end; !listing && file != end;
       file.increment(listing)) {
    const std::string name = file->path().filename();
    const bool is_draft = name.starts_with(platform::draft_prefix);
    if (!is_draft && !is_entry_name(name)) continue;
    std::error_code error;
    const auto used = file->last_write_time(error);
    if (error) continue;
    if (is_draft) {
      if (now - used > age_of_stale_drafts) remove_all(file->path(), error);
    } else if (const auto bytes = static_cast<int64_t>(file->file_size(error)); !error) {
      entries.push_back({used, bytes, file->path()});
    }
  }
}

void trim_cache(const std::filesystem::path& root, int64_t most_bytes) {
  std::vector<KeptEntry> entries;
  for (const std::string_view shelf : platform::cache_shelves) {
    if (platform::is_private(root / shelf)) sweep_shelf(root / shelf, entries);
  }
  std::ranges::sort(entries, std::greater(), &KeptEntry::used);
  int64_t bytes = 0;
  for (const KeptEntry& entry : entries) {
    bytes += entry.bytes;
    if (std::error_code ignored; bytes > most_bytes) remove(entry.path, ignored);
  }
}

/// Deletes the drafts of killed processes, and the least recently used entries, so that a new entry stays within the
/// cache's limit. Returns false if that entry is too large to keep.
bool make_room_in_cache(const std::filesystem::path& root, int64_t bytes) {
  static constinit std::atomic<int64_t> known_room = 0;
  const int64_t limit = cache_limit();
  const int64_t needed = bytes <= limit ? bytes : 0;
  if (known_room.fetch_sub(bytes) < bytes || needed > limit / cache_slack_share) {
    const int64_t freed = std::max(needed, limit / cache_slack_share);
    trim_cache(root, limit - freed);
    known_room = freed - needed;
  }
  return bytes <= limit;
}

void warn_of_no_cache(std::string_view reason) {
  warn_once(fmt::format("kernels are not cached on disk: {}; mend that, or set ISOBIT_CACHE_DIR", reason));
}

}  // namespace

CacheEntry::CacheEntry(std::string_view shelf, std::string_view compiler_identity, std::string_view source)
    : key_(hash(hash(compiler_identity) + hash(source))) {
  try {
    path_ = platform::cache_shelf(shelf) / (key_ + std::string(cache_entry_suffix));
  } catch (const FileError& error) {
    warn_of_no_cache(error.what());
  }
}

std::string CacheEntry::checksum(std::string_view binary) const { return hash(key_ + hash(binary)); }

std::optional<std::string> CacheEntry::read() const {
  try {
    InputFile file(path_);
    // The open file itself is checked, since its folders could have been swapped after they were checked.
    if (!file.is_private() || file.remaining() <= static_cast<int64_t>(hash_digits)) return std::nullopt;
    const std::string expected = file.read(hash_digits);
    std::string binary = file.read(file.remaining());
    if (checksum(binary) != expected) return std::nullopt;
    std::error_code ignored;
    last_write_time(path_, std::filesystem::file_time_type::clock::now(), ignored);
    return binary;
  } catch (const FileError&) {
    return std::nullopt;
  }
}

void CacheEntry::write(const std::string& binary) const {
  if (path_.empty()) return;
  const std::filesystem::path root = path_.parent_path().parent_path();
  if (!make_room_in_cache(root, static_cast<int64_t>(hash_digits + binary.size()))) return;
  try {
    write_private_file(path_, {checksum(binary), binary});
  } catch (const FileError& error) {
    warn_of_no_cache(fmt::format("cannot write in {}: {}", root.string(), error.code.message()));
  }
}

}  // namespace isobit::runtime
