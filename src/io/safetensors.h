#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

// What safetensors.cpp uses to parse JSON from untrusted files, and to find the files of a model.
namespace isobit::io {

/// The format's own limit on a safetensors header. isobit applies it to a checkpoint's index too.
inline constexpr std::uint64_t most_json_bytes = 100'000'000;

/// Parses one object, with at most `deepest` levels below it. Errors call the text `subject`, as in "its header".
nlohmann::json parse_object(const std::string& text, std::string_view subject, int deepest);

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
