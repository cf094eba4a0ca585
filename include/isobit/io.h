#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "isobit/array.h"

namespace isobit {

/// Reads a .npy file of any header version, byte order and memory order.
Array load(const std::filesystem::path& path, std::optional<Device> device = {});

/// Writes a .npy file at exactly this path. It appears whole or not at all.
void save(const std::filesystem::path& path, const Array& x);

using NamedArrays = std::map<std::string, Array>;

/// Reads a safetensors file. Each array is copied to the device from a mapping, so later changes to the file do not
/// show.
NamedArrays load_safetensors(const std::filesystem::path& path, std::optional<Device> device = {});

std::map<std::string, std::string> load_safetensors_metadata(const std::filesystem::path& path);

/// Writes a safetensors file at exactly this path. It appears whole or not at all.
void save(const std::filesystem::path& path, const NamedArrays& arrays,
          const std::map<std::string, std::string>& metadata = {});

namespace detail {
enum class Format : std::uint8_t { npy, npz, safetensors };
/// By its first bytes, or if those are of no format, by its name.
Format format_of(const std::filesystem::path& path);

/// `load`, of a file's contents. Errors carry the name.
Array parse_npy(std::string_view contents, const std::filesystem::path& name, std::optional<Device> device);
/// Throws as that would for a bad header, given only the first 128 KiB.
void check_npy_header(std::string_view start, const std::filesystem::path& name);

/// The file appears whole or not at all.
void write_whole(const std::filesystem::path& path, std::string_view bytes);
}  // namespace detail

}  // namespace isobit
