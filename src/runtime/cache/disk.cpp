#include "runtime/cache/disk.h"

#include "base/cache_folder.h"
#include "base/check.h"
#include "base/files.h"
#include "base/hash.h"
#include "runtime/cache/limit.h"

// An entry is a file named by the hash of its key. It holds a checksum of the key and the binary, then the binary.
// Its time of last change is that of its last use.
namespace isobit::runtime {
namespace {

void warn_of_no_cache(std::string_view reason) {
  warn_once(fmt::format("kernels are not cached on disk: {}; mend that, or set ISOBIT_CACHE_DIR", reason));
}

}  // namespace

CacheEntry::CacheEntry(std::string_view shelf, std::string_view compiler_identity, std::string_view source)
    : key_(hash(hash(compiler_identity) + hash(source))) {
  try {
    path_ = cache_shelf(shelf) / (key_ + std::string(cache_entry_suffix));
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
