#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace isobit::runtime {

/// One binary's place in the kernel cache. Any number of processes may share the cache, and it may be deleted at any
/// time. Trouble with it costs a compile and a warning, never an error.
class CacheEntry {
 public:
  /// The shelf is a folder in the cache.
  CacheEntry(std::string_view shelf, std::string_view compiler_identity, std::string_view source);

  /// Returns nothing if the entry is missing or damaged.
  std::optional<std::string> read() const;
  void write(const std::string& binary) const;

 private:
  std::string checksum(std::string_view binary) const;

  std::string key_;
  /// It is empty if there is no usable folder.
  std::filesystem::path path_;
};

}  // namespace isobit::runtime
