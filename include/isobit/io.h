#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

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

// For language bindings, which bring their own zip library.
namespace detail {

enum class Format : std::uint8_t { npy, npz, safetensors };
/// By its first bytes, or if those are of no format, by its name. A checkpoint's index or folder counts as safetensors.
Format format_of(const std::filesystem::path& path);

/// Makes arrays of an archive's members. It is given all their headers, and takes all the memory, before any element.
class NpzReader {
 public:
  /// No header of a .npy file is longer.
  static constexpr std::int64_t start_bytes = 65535 + 12;
  /// Every piece of an array but its last has this size.
  static constexpr std::int64_t piece_bytes = 4 << 20;

  NpzReader(std::filesystem::path archive, std::optional<Device> device);

  /// Takes a member's size and its first `start_bytes`. Gives where its elements start, or why it is no array.
  std::variant<std::int64_t, std::string> add(const std::string& name, std::int64_t size, std::string_view start);
  /// Throws if no member is an array, or if the device has no room for them all.
  void allocate();
  /// The arrays are then filled and taken one by one, in the order that they were added.
  void append(std::string_view piece);
  Array take();
  /// Frees the arrays that have not been taken.
  void close() { state_.reset(); }

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// The first few names with their reasons, for a message.
std::string describe_unread(const Unread& unread);

/// The header of its .npy file, and slices whose row-major elements follow. No slice has more than `piece_bytes`.
std::pair<std::string, std::vector<Array>> npy_parts(const Array& x);

/// A file that is being written by the rules of `save`. Dropping `finish` uncalled leaves the old file.
struct Draft {
  int descriptor;
  std::function<void()> finish;
};
Draft start_file(const std::filesystem::path& path);

}  // namespace detail
}  // namespace isobit
