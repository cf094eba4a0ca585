#include "base/libraries.h"

#include <dlfcn.h>

#include "base/check.h"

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

}  // namespace isobit::platform
