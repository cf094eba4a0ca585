#include "base/files.h"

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

/// Root may write any file, but one that nobody has permission to write is meant to stay.
void require_writable(const fs::path& path, fs::perms permissions) {
  constexpr fs::perms writing = fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  const std::error_code error = (permissions & writing) == fs::perms::none
                                    ? make_error_code(std::errc::permission_denied)
                                    : platform::check_writable(path);
  if (!error) return;
  throw FileError(fmt::format("cannot write {}: it is read-only ({}); choose another path, or make the file writable",
                              path.string(), error.message()),
                  error);
}

/// Follows links to the file that opening `path` would reach, which need not exist.
fs::path end_of_links(const fs::path& path) {
  constexpr int most_links = 40;
  std::error_code unknown;
  fs::path target = path;
  for (int links = 0; is_symlink(target, unknown); ++links) {
    if (links == most_links) refuse_file("write", path, make_error_code(std::errc::too_many_symbolic_link_levels));
    target = follow_link(target);
  }
  return target;
}

}  // namespace

void refuse_file(std::string_view verb, const fs::path& path, std::error_code cause) {
  throw FileError(fmt::format("cannot {} {}: {}", verb, path.string(), cause.message()), cause);
}

InputFile::InputFile(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  size_ = remaining_ = static_cast<int64_t>(fs::file_size(path_, error));
  if (error) refuse_file("read", path_, error);
  file_.reset(std::fopen(path_.c_str(), "rb"));
  if (!file_) refuse_file("read", path_, last_error());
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
    refuse_file("read", path_, last_error());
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
  if (bytes == nullptr) refuse_file("map", path_, last_error());
  return bytes;
}

std::string read_file(const fs::path& path) {
  InputFile file(path);
  return file.read(file.remaining());
}

OutputFile::OutputFile(fs::path path, Mode mode) : path_(std::move(path)), target_(path_) {
  if (mode == Mode::users) {
    std::error_code error;
    const fs::file_status old = fs::status(path_, error);
    if (error && old.type() != fs::file_type::not_found) refuse_file("write", path_, error);
    target_ = end_of_links(path_);
    // A rename would replace a pipe or a device instead of writing to it, and cannot reach a file that has no name.
    if (fs::exists(old) && (!fs::is_regular_file(old) || (target_ != path_ && !fs::exists(target_, error)))) {
      file_.reset(std::fopen(path_.c_str(), "wb"));
      if (!file_) refuse_file("write", path_, last_error());
      return;
    }
    has_predecessor_ = fs::exists(old);
    if (has_predecessor_) require_writable(path_, old.permissions());
  }
  std::random_device random;
  draft_ = target_.parent_path() / fmt::format("{}{:08x}{:08x}", platform::draft_prefix, random(), random());
  // A user's new file gets the permissions that the umask leaves.
  const bool is_open_to_others = mode == Mode::users && !has_predecessor_;
  file_.reset(platform::create_file(draft_, is_open_to_others ? fs::perms{0666} : fs::perms{0600}));
  if (!file_) refuse_file("write", path_, last_error());
}

OutputFile::~OutputFile() {
  if (std::error_code ignored; !draft_.empty()) fs::remove(draft_, ignored);
}

void OutputFile::write(std::string_view bytes) {
  errno = 0;
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size())
    refuse_file("write", path_, last_error());
}

int OutputFile::descriptor() const { return platform::descriptor_of(file_.get()); }

void OutputFile::finish() {
  std::error_code error = has_predecessor_ ? platform::copy_access(target_, file_.get()) : std::error_code();
  if (std::fclose(file_.release()) != 0) error = last_error();
  if (!error && !draft_.empty()) fs::rename(draft_, target_, error);
  if (error) refuse_file("write", path_, error);
  draft_.clear();
}

void write_file(const fs::path& path, const std::vector<std::string_view>& parts, OutputFile::Mode mode) {
  OutputFile file(path, mode);
  for (const std::string_view part : parts) file.write(part);
  file.finish();
}

fs::path follow_link(const fs::path& link) {
  std::error_code error;
  const fs::path destination = fs::read_symlink(link, error);
  if (error) refuse_file("follow", link, error);
  return link.parent_path() / destination;
}

}  // namespace isobit
