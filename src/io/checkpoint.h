#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace isobit::io {

/// The safetensors files that hold one model's tensors.
struct Checkpoint {
  std::vector<std::filesystem::path> shards;
  /// For each tensor that an index lists, the number of its shard.
  std::map<std::string, int> places{};
  /// The index's metadata. A value that is not a string is given as JSON.
  std::map<std::string, std::string> metadata{};
};

/// Takes one safetensors file, an index, or a folder that has either. It checks that every shard of an index exists.
Checkpoint find_checkpoint(const std::filesystem::path& path);

}  // namespace isobit::io
