#pragma once

#include <filesystem>
#include <vector>

#include "base/check.h"
#include "base/files.h"
#include "bridge/files.h"
#include "ops/arguments.h"

// Tells what a file is, so that a reader that is given the wrong kind can say so.
namespace isobit::io {

enum class Content : std::uint8_t { unknown, npy, zip, safetensors, json, foreign };

struct Identity {
  Content content;
  /// The error for a reader of another format. It says what the file is and what to do, unless that is unknown.
  std::string_view refusal{};
};

/// Identifies a file by its first bytes, helped by its name.
Identity identify(const std::filesystem::path& path);
/// Throws a ValueError, which does not name the file, if the file is known to be something else.
void require_content(const std::filesystem::path& path, Content wanted);

inline constexpr std::string_view pytorch_refusal =
    "it is a PyTorch checkpoint, a zip archive with a pickle in it, and isobit never unpickles; convert it with "
    "safetensors.torch.save_file(torch.load(path, weights_only=True), 'model.safetensors')";

/// Keeps a damaged file's bytes out of a message that has to be valid text.
std::string printable(std::string_view text);

/// Calls `read`, and puts the file's name in front of the message of any ValueError.
auto naming_file(const std::filesystem::path& name, const auto& read) {
  try {
    return read();
  } catch (const ValueError& error) {
    fail("load: cannot read {}: {}", name.string(), error.what());
  }
}

/// Throws the error for an archive or a checkpoint in which no array can be read.
[[noreturn]] void refuse_all_unread(const std::filesystem::path& path, const Unread& unread);

// Moves an array's elements between a file and a device in pieces, so that no second copy of the whole is ever held.

/// Cuts `x` into views of at most `piece_bytes` each, in row-major order.
std::vector<Array> pieces_of(const Array& x);
void write_elements(const Array& x, OutputFile& file);

/// The memory of an array whose elements are yet to be read.
class BlankArray {
 public:
  BlankArray(Shape shape, DType dtype, bool is_big_endian, runtime::Device& device);

  /// Reads as many of the next elements as the file has.
  void append(InputFile& file);
  /// Call it once all the elements have been read.
  Array finish();

 private:
  Shape shape_;
  DType dtype_;
  bool is_big_endian_;
  runtime::Device* device_;
  int64_t bytes_;
  int64_t filled_ = 0;
  /// It is null if there are no elements.
  std::shared_ptr<runtime::Buffer> buffer_;
};

/// Throws OutOfMemoryError if the device could not hold so many bytes even with nothing else on it.
void require_capacity(const std::filesystem::path& path, double bytes, const runtime::Device& device);

}  // namespace isobit::io
