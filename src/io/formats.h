#pragma once

#include <filesystem>

#include "base/check.h"
#include "bridge/files.h"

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

}  // namespace isobit::io
