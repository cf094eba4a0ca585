#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/immovable.h"
#include "base/integers.h"

namespace isobit {

/// Throws the FileError "cannot <verb> <path>: <cause>". Every failure in this header is a FileError.
[[noreturn]] void refuse_file(std::string_view verb, const std::filesystem::path& path, std::error_code cause);

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  /// Reads from memory, which must outlive this object. Such a file cannot be mapped.
  InputFile(std::filesystem::path name, std::string_view contents);

  int64_t remaining() const { return remaining_; }
  /// Whether the open file belongs to this user, and no other user can write it.
  bool is_private() const;
  /// Reads the next bytes, which must be no more than remain.
  void read(std::span<std::byte> destination);
  std::string read(int64_t count);
  /// Maps `count` bytes, at least one, which start `skipped` bytes after the read position.
  std::shared_ptr<const std::byte> map(int64_t skipped, int64_t count) const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, CloseFile> file_;
  std::string_view contents_;
  int64_t size_ = 0;
  int64_t remaining_ = 0;
};

std::string read_file(const std::filesystem::path& path);

/// Writes a temporary file, the draft, and renames it, so that readers see either the old file or the whole new one.
/// Unless `finish` is called, the old file stays.
class OutputFile : Immovable {
 public:
  enum class Mode : std::uint8_t {
    /// For a user's file. It follows links, keeps the old file's owner and permissions, and refuses a read-only file. A
    /// pipe or a device is written directly.
    users,
    /// For isobit's own files. It replaces whatever is there, and other users get no access.
    private_,
  };

  explicit OutputFile(std::filesystem::path path, Mode mode = Mode::users);
  ~OutputFile();

  void write(std::string_view bytes);
  /// The file descriptor, for callers that do not use `write`.
  int descriptor() const;
  void finish();

 private:
  std::filesystem::path path_;
  std::filesystem::path target_;
  /// It is empty if the target is written directly.
  std::filesystem::path draft_;
  std::unique_ptr<std::FILE, CloseFile> file_;
  bool has_predecessor_ = false;
};

void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts,
                OutputFile::Mode mode = OutputFile::Mode::users);
inline void write_private_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts) {
  write_file(path, parts, OutputFile::Mode::private_);
}

/// Where a link leads in one step, whether or not anything is there.
std::filesystem::path follow_link(const std::filesystem::path& link);

}  // namespace isobit
