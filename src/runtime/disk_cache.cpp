#include "runtime/disk_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/check.h"
#include "base/files.h"
#include "base/platform.h"

// An entry is a file named by the hash of its key. It holds a checksum of the key and the binary, then the binary.
namespace isobit::runtime {
namespace {

constexpr std::size_t hash_digits = 32;

std::string hash(std::string_view bytes) {
  const XXH128_hash_t value = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", value.high64, value.low64);
}

std::filesystem::path cache_folder() {
  if (const auto chosen = platform::environment("ISOBIT_CACHE_DIR")) return *chosen + "/kernels";
  if (const auto caches = platform::environment("XDG_CACHE_HOME")) return *caches + "/isobit/kernels";
  if (const auto home = platform::environment("HOME")) return *home + "/.cache/isobit/kernels";
  return {};
}

}  // namespace

CacheEntry::CacheEntry(std::string_view compiler_identity, std::string_view source)
    : key_(hash(hash(compiler_identity) + hash(source))) {
  // Entries are code that gets run, so nobody else may be able to write them.
  const std::filesystem::path folder = cache_folder();
  if (platform::make_private_folder(folder)) {
    path_ = folder / key_;
  } else {
    warn_once(
        fmt::format("kernels are not cached on disk: '{}' is not a folder that only you can write; set "
                    "ISOBIT_CACHE_DIR",
                    folder.string()));
  }
}

std::string CacheEntry::checksum(std::string_view binary) const { return hash(key_ + hash(binary)); }

std::optional<std::string> CacheEntry::read() const {
  try {
    InputFile file(path_);
    if (file.remaining() <= static_cast<int64_t>(hash_digits)) return std::nullopt;
    const std::string expected = file.read(hash_digits);
    std::string binary = file.read(file.remaining());
    if (checksum(binary) != expected) return std::nullopt;
    return binary;
  } catch (const FileError&) {
    return std::nullopt;
  }
}

void CacheEntry::write(const std::string& binary) const {
  if (path_.empty()) return;
  try {
    write_file(path_, {checksum(binary), binary});
  } catch (const FileError& error) {
    warn_once(fmt::format("kernels are not cached in {}: {}", path_.parent_path().string(), error.code.message()));
  }
}

}  // namespace isobit::runtime
