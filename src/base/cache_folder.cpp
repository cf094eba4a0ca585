#include "base/cache_folder.h"

#include "base/check.h"
#include "base/platform.h"

namespace isobit {
namespace {

std::filesystem::path cache_root() {
  if (const auto chosen = platform::environment("ISOBIT_CACHE_DIR")) return *chosen;
  if (const auto caches = platform::environment("XDG_CACHE_HOME")) return std::filesystem::path(*caches) / "isobit";
  if (const auto home = platform::environment("HOME")) return std::filesystem::path(*home) / ".cache/isobit";
  throw FileError("HOME is not set", make_error_code(std::errc::no_such_file_or_directory));
}

}  // namespace

std::filesystem::path cache_shelf(std::string_view name) {
  const std::filesystem::path root = cache_root();
  for (const std::filesystem::path& folder : {root, root / name}) {
    if (const std::error_code error = platform::create_private_folders(folder))
      throw FileError(fmt::format("cannot make {}: {}", root.string(), error.message()), error);
    if (!platform::is_private(folder)) {
      throw FileError(fmt::format("{} is another user's, or others can write in it (see chmod go-w)", root.string()),
                      make_error_code(std::errc::permission_denied));
    }
  }
  return root / name;
}

}  // namespace isobit
