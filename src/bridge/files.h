#pragma once

#include "base/files.h"
#include "isobit/io.h"

// The bindings read and write .npz files with these and Python's zip library. They write to an `OutputFile`.
namespace isobit::bridge {

enum class FileFormat : std::uint8_t { npy, npz, safetensors };
/// Judges by a file's first bytes, or else by its name. A checkpoint's index or folder counts as safetensors.
FileFormat format_of(const std::filesystem::path& path);

/// Turns an archive's members into arrays. It takes all the headers and allocates all the memory before any element.
class NpzReader {
 public:
  /// No header of a .npy file is longer.
  static constexpr std::int64_t start_bytes = 65535 + 12;
  /// Every piece of an array but its last has this size.
  static constexpr std::int64_t piece_bytes = 4 << 20;

  NpzReader(std::filesystem::path archive, std::optional<Device> device);

  /// Takes a member's size and its first `start_bytes`. Returns the offset of its elements, or why it is no array.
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

/// Lists the first few names with their reasons, for a message.
std::string describe_unread(const Unread& unread);

/// Returns the array's .npy header, and slices of at most `piece_bytes` whose row-major elements follow it.
std::pair<std::string, std::vector<Array>> npy_parts(const Array& x);

}  // namespace isobit::bridge
