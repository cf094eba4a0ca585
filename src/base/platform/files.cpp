#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/check.h"
#include "base/platform.h"

namespace isobit::platform {
namespace {

bool others_can_write(const struct stat& status) { return (status.st_mode & (S_IWGRP | S_IWOTH)) != 0; }

bool is_users_alone(const struct stat& status) { return status.st_uid == geteuid() && !others_can_write(status); }

/// Creates whatever part of the path is missing, for this user alone.
std::error_code create_private_folders(const std::filesystem::path& path) {
  std::error_code error;
  if (is_directory(path, error)) return {};
  if (path.has_parent_path() && path.has_relative_path()) {
    if (const std::error_code above = create_private_folders(path.parent_path())) return above;
  }
  if (mkdir(path.c_str(), S_IRWXU) == 0) return {};
  if (errno != EEXIST) return {errno, std::generic_category()};
  // Another process may have been quicker.
  return is_directory(path, error) ? std::error_code() : make_error_code(std::errc::not_a_directory);
}

std::filesystem::path cache_root() {
  if (const auto chosen = environment("ISOBIT_CACHE_DIR")) return *chosen;
  if (const auto caches = environment("XDG_CACHE_HOME")) return std::filesystem::path(*caches) / "isobit";
  if (const auto home = environment("HOME")) return std::filesystem::path(*home) / ".cache/isobit";
  throw FileError("HOME is not set", make_error_code(std::errc::no_such_file_or_directory));
}

}  // namespace

std::shared_ptr<const std::byte> map_file(std::FILE* file, int64_t offset, int64_t bytes) {
  const int64_t lead = offset % sysconf(_SC_PAGESIZE);
  void* pages = mmap(nullptr, lead + bytes, PROT_READ, MAP_PRIVATE, fileno(file), offset - lead);
  if (pages == MAP_FAILED) return nullptr;
  return {static_cast<const std::byte*>(pages) + lead,
          [=](const std::byte* /*first*/) { munmap(pages, lead + bytes); }};
}

TemporaryFolder::TemporaryFolder(const std::filesystem::path& parent) {
  std::string pattern = parent / fmt::format("{}XXXXXX", draft_prefix);
  if (mkdtemp(pattern.data()) == nullptr) refuse_file("make a folder in", parent, {errno, std::generic_category()});
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::FILE* create_file(const std::filesystem::path& path, std::filesystem::perms permissions) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, static_cast<mode_t>(permissions));
  if (descriptor < 0) return nullptr;
  std::FILE* file = fdopen(descriptor, "wb");
  if (file == nullptr) close(descriptor);
  return file;
}

int descriptor_of(std::FILE* file) { return fileno(file); }

bool is_terminal(std::FILE* file) { return isatty(fileno(file)) == 1; }

std::error_code check_writable(const std::filesystem::path& path) {
  if (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0) return {};
  return {errno, std::generic_category()};
}

std::error_code copy_access(const std::filesystem::path& model, std::FILE* file) {
  struct stat status{};
  // If the model has been deleted meanwhile, the file stays private.
  if (stat(model.c_str(), &status) != 0) return {};
  const int descriptor = fileno(file);
  // Only root may give a file away, but its owner may choose among its own groups.
  [[maybe_unused]] const bool keeps_group =
      fchown(descriptor, status.st_uid, status.st_gid) == 0 || fchown(descriptor, geteuid(), status.st_gid) == 0;
  if (fchmod(descriptor, status.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO)) == 0) return {};
  return {errno, std::generic_category()};
}

bool is_private(const std::filesystem::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && is_users_alone(status);
}

bool is_private(std::FILE* file) {
  struct stat status{};
  return fstat(fileno(file), &status) == 0 && is_users_alone(status);
}

bool is_safe_from_renaming(const std::filesystem::path& path) {
  for (std::filesystem::path above = path; above.has_relative_path();) {
    above = above.parent_path();
    struct stat status{};
    if (lstat(above.c_str(), &status) != 0 || (status.st_uid != geteuid() && status.st_uid != 0)) return false;
    // In a sticky folder, such as /tmp, only an entry's owner can rename it.
    if (others_can_write(status) && (status.st_mode & S_ISVTX) == 0) return false;
  }
  return true;
}

std::filesystem::path cache_shelf(std::string_view name) {
  const std::filesystem::path root = cache_root();
  for (const std::filesystem::path& folder : {root, root / name}) {
    if (const std::error_code error = create_private_folders(folder)) refuse_file("make", root, error);
    if (!is_private(folder)) {
      throw FileError(fmt::format("{} is another user's, or others can write in it (see chmod go-w)", root.string()),
                      make_error_code(std::errc::permission_denied));
    }
  }
  return root / name;
}

}  // namespace isobit::platform
