#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/integers.h"

// Every failure here is a FileError that names the path and the system's reason.
namespace isobit {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  /// Over contents that are in memory, and stay there. They cannot be mapped.
  InputFile(std::filesystem::path name, std::string_view contents);

  int64_t remaining() const { return remaining_; }
  /// Whether the file that was opened is this user's, and closed to others' writes.
  bool is_private() const;
  /// Reads the next bytes, which must be no more than remain.
  void read(std::span<std::byte> destination);
  std::string read(int64_t count);
  /// Maps some of the bytes that remain, which start `skipped` further on. There is at least one.
  std::shared_ptr<const std::byte> map(int64_t skipped, int64_t count) const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, CloseFile> file_;
  std::string_view contents_;
  int64_t size_ = 0;
  int64_t remaining_ = 0;
};

std::string read_file(const std::filesystem::path& path);

/// Writes beside `path` and renames, so that readers see the old file or the whole new one.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts);
/// Likewise for a file that is this user's alone, in place of whatever is there.
void write_private_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts);

}  // namespace isobit
