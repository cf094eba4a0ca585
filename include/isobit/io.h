#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "isobit/array.h"

// `save` writes at exactly the path that it is given, or where a link there leads. The file appears whole or not at
// all, an old one's permissions are kept, and a read-only one is refused. docs/files.md has the details.
namespace isobit {

/// Reads a .npy file of any header version, byte order and memory order.
Array load(const std::filesystem::path& path, std::optional<Device> device = {});

/// Writes a .npy file.
void save(const std::filesystem::path& path, const Array& x);

using NamedArrays = std::map<std::string, Array>;
/// For each name that could not be read as an array, the reason.
using Unread = std::map<std::string, std::string>;

/// Reads a safetensors file, or a sharded checkpoint by its index or its folder. Later changes to the files do not
/// show. Tensors of a dtype that isobit lacks are left out, and a warning names them. It is an error if nothing else is
/// there.
NamedArrays load_safetensors(const std::filesystem::path& path, std::optional<Device> device = {});
/// The same, but it lists those tensors in `unread` and gives no warning.
NamedArrays load_safetensors(const std::filesystem::path& path, std::optional<Device> device, Unread& unread);

std::map<std::string, std::string> load_safetensors_metadata(const std::filesystem::path& path);

/// Writes a safetensors file.
void save(const std::filesystem::path& path, const NamedArrays& arrays,
          const std::map<std::string, std::string>& metadata = {});

}  // namespace isobit
