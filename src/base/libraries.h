#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// What the loader knows of the shared libraries in this process.
namespace isobit::platform {

/// The file name of a shared library, by the system's own pattern, with a version such as "13.0" or with none.
std::string library_name(std::string_view stem, std::string_view version = {});

/// Whether a library of this name is in the process already, from whatever folder.
bool is_loaded(const std::string& name);

/// The folder of the binary that holds this code or data.
std::filesystem::path folder_of(const void* address);

}  // namespace isobit::platform
