#include <dlfcn.h>

#include "base/check.h"
#include "base/platform.h"

namespace isobit::platform {

std::string library_name(std::string_view stem, std::string_view version) {
  const std::string_view dot = version.empty() ? "" : ".";
#ifdef __APPLE__
  return fmt::format("lib{}{}{}.dylib", stem, dot, version);
#else
  return fmt::format("lib{}.so{}{}", stem, dot, version);
#endif
}

bool is_loaded(const std::string& name) {
  void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle != nullptr) dlclose(handle);
  return handle != nullptr;
}

std::filesystem::path folder_of(const void* address) {
  Dl_info info{};
  if (dladdr(address, &info) == 0) return {};
  return std::filesystem::path(info.dli_fname).parent_path();
}

std::string framework_path(std::string_view name) {
  return fmt::format("/System/Library/Frameworks/{0}.framework/{0}", name);
}

Library::Library(const std::vector<std::string>& candidates) {
  std::string reason;
  std::string breakage;
  for (const std::string& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    const std::string complaint = dlerror();
    std::error_code ignored;
    const std::filesystem::path path = candidate;
    if (breakage.empty() && path.is_absolute() && exists(path, ignored)) breakage = complaint;
    if (reason.empty()) reason = complaint;
  }
  if (!breakage.empty()) throw DeviceError(breakage);
  throw MissingLibrary(reason);
}

Library::Symbol Library::operator[](const char* name) const {
  void* address = dlsym(handle_, name);
  require<DeviceError>(address != nullptr, "the library has no {}; it may be too old", name);
  return {address};
}

void Library::unload() const { dlclose(handle_); }

}  // namespace isobit::platform
