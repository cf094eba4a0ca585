#include "base/files.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <random>
#include <utility>

#include "base/check.h"
#include "base/platform.h"

namespace isobit {
namespace {

namespace fs = std::filesystem;

std::error_code last_error() { return {errno != 0 ? errno : EIO, std::generic_category()}; }

[[noreturn]] void refuse(std::string_view verb, const fs::path& path, std::error_code cause) {
  throw FileError(fmt::format("cannot {} {}: {}", verb, path.string(), cause.message()), cause);
}

std::error_code write_parts(std::FILE* opened, const std::vector<std::string_view>& parts) {
  std::unique_ptr<std::FILE, CloseFile> file(opened);
  if (!file) return last_error();
  for (const std::string_view part : parts) {
    if (!part.empty() && std::fwrite(part.data(), 1, part.size(), file.get()) != part.size()) return last_error();
  }
  return std::fclose(file.release()) == 0 ? std::error_code() : last_error();
}

/// With no permissions given, it gets those that the user's umask leaves.
std::error_code replace_file(const fs::path& path, const std::vector<std::string_view>& parts,
                             std::optional<fs::perms> permissions) {
  std::random_device random;
  const fs::path draft = path.parent_path() / fmt::format("{}{:08x}{:08x}", platform::draft_prefix, random(), random());
  std::error_code error = write_parts(platform::create_file(draft, permissions.value_or(fs::perms{0666})), parts);
  if (!error && permissions) fs::permissions(draft, *permissions, error);
  if (!error) fs::rename(draft, path, error);
  if (std::error_code ignored; error) fs::remove(draft, ignored);
  return error;
}

}  // namespace

InputFile::InputFile(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  size_ = remaining_ = static_cast<int64_t>(fs::file_size(path_, error));
  if (error) refuse("read", path_, error);
  file_.reset(std::fopen(path_.c_str(), "rb"));
  if (!file_) refuse("read", path_, last_error());
}

InputFile::InputFile(fs::path name, std::string_view contents)
    : path_(std::move(name)), contents_(contents), size_(std::ssize(contents)), remaining_(size_) {}

bool InputFile::is_private() const { return platform::is_private(file_.get()); }

void InputFile::read(std::span<std::byte> destination) {
  if (destination.empty()) return;
  errno = 0;
  if (!file_) {
    std::memcpy(destination.data(), contents_.data() + (size_ - remaining_), destination.size());
  } else if (std::fread(destination.data(), destination.size(), 1, file_.get()) != 1) {
    refuse("read", path_, last_error());
  }
  remaining_ -= std::ssize(destination);
}

std::string InputFile::read(int64_t count) {
  std::string bytes(count, '\0');
  read(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::shared_ptr<const std::byte> InputFile::map(int64_t skipped, int64_t count) const {
  auto bytes = platform::map_file(file_.get(), size_ - remaining_ + skipped, count);
  if (bytes == nullptr) refuse("map", path_, last_error());
  return bytes;
}

std::string read_file(const fs::path& path) {
  InputFile file(path);
  return file.read(file.remaining());
}

void write_file(const fs::path& path, const std::vector<std::string_view>& parts) {
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    // A rename would replace the pipe or device instead of writing to it.
    error = write_parts(std::fopen(path.c_str(), "wb"), parts);
    if (error) refuse("write", path, error);
    return;
  }
  // Replace the file that a link points to, not the link.
  const fs::path target = fs::weakly_canonical(path, error);
  if (!error) error = replace_file(target, parts, fs::exists(old) ? std::optional(old.permissions()) : std::nullopt);
  if (error) refuse("write", path, error);
}

void write_private_file(const fs::path& path, const std::vector<std::string_view>& parts) {
  if (const std::error_code error = replace_file(path, parts, fs::perms::owner_read | fs::perms::owner_write))
    refuse("write", path, error);
}

}  // namespace isobit
