#include <algorithm>
#include <set>

#include "base/files.h"
#include "base/text.h"
#include "io/formats.h"
#include "io/safetensors.h"

// Hugging Face's layout: a JSON index whose "weight_map" gives, for each tensor, a file beside it.
namespace isobit::io {
namespace {

namespace fs = std::filesystem;

/// Hugging Face's cache fills a model's folder with links to files elsewhere, so only the name must stay inside.
void check_shard_name(const std::string& name) {
  const fs::path shard = name;
  require(!name.empty() && name.find('\0') == std::string::npos && shard.is_relative() &&
              std::ranges::count(shard, fs::path("..")) == 0,
          "the shard {} is no file in the index's folder; move it there, and name it so", nlohmann::json(name).dump());
}

/// If the index is a link, the shards may lie beside the link, as in that cache, or beside what it leads to.
fs::path folder_of_shards(const fs::path& index, const fs::path& first_shard) {
  std::error_code unknown;
  for (fs::path step = index;; step = follow_link(step)) {
    if (exists(symlink_status(step.parent_path() / first_shard, unknown))) return step.parent_path();
    if (!is_symlink(step, unknown)) return index.parent_path();
  }
}

nlohmann::json parse_index(const fs::path& path) {
  constexpr int deepest = 16;
  constexpr std::string_view other_json =
      "it is JSON with no \"weight_map\", and so no index of a checkpoint; give the model's folder, or read the file "
      "with json and pass the numbers to asarray";
  InputFile file(path);
  require(std::cmp_less_equal(file.remaining(), most_json_bytes),
          "it is JSON of {} bytes, and the limit for a checkpoint's index is {}", file.remaining(), most_json_bytes);
  const std::string text = file.read(file.remaining());
  require(text.find("\"weight_map\"") != std::string::npos, "{}", other_json);
  nlohmann::json index = parse_object(text, "the index", deepest);
  require(index.contains("weight_map"), "{}", other_json);
  const nlohmann::json& places = index["weight_map"];
  require(places.is_object() && !places.empty() && std::ranges::all_of(places, &nlohmann::json::is_string),
          "the index is corrupt: its weight_map must map the tensors' names to the names of files");
  return index;
}

Checkpoint read_index(const fs::path& path) {
  nlohmann::json index = parse_index(path);
  Checkpoint checkpoint;
  std::map<fs::path, int> numbers;
  for (const auto& [tensor, shard] : index["weight_map"].items()) {
    check_shard_name(shard.get<std::string>());
    const auto [place, is_new] =
        numbers.emplace(fs::path(shard.get<std::string>()).lexically_normal(), length(numbers));
    if (is_new) checkpoint.shards.push_back(place->first);
    checkpoint.places[tensor] = place->second;
  }
  if (const nlohmann::json& metadata = index["metadata"]; metadata.is_object()) {
    for (const auto& [key, value] : metadata.items())
      checkpoint.metadata[key] = value.is_string() ? value.get<std::string>() : value.dump();
  }

  const fs::path folder = folder_of_shards(path, checkpoint.shards[0]);
  for (fs::path& shard : checkpoint.shards) {
    shard = folder / shard;
    if (std::error_code error; status(shard, error).type() == fs::file_type::not_found) {
      throw FileError(fmt::format("load: cannot read {}: its shard {} is missing; download all {} shards",
                                  path.string(), shard.string(), checkpoint.shards.size()),
                      make_error_code(std::errc::no_such_file_or_directory));
    }
  }
  return checkpoint;
}

std::set<std::string> names_in(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator next(folder, error); !error && next != fs::directory_iterator(); next.increment(error)) {
    // On some disks, macOS puts a hidden file of attributes beside each file.
    if (std::string name = next->path().filename(); !name.starts_with('.')) names.insert(std::move(name));
  }
  if (error) refuse_file("read", folder, error);
  return names;
}

/// Whether the name is like "model-00002-of-00005.safetensors".
bool is_one_of_several(std::string_view name) {
  const std::size_t of = name.rfind("-of-");
  if (of == std::string_view::npos) return false;
  const std::string_view count = name.substr(of + 4, name.find('.', of) - of - 4);
  return count.find_first_not_of("0123456789") == std::string_view::npos &&
         count.substr(std::min(count.find_first_not_of('0'), count.size())) != "1";
}

/// The index or the one file that a folder stands for.
fs::path choose_file(const fs::path& folder) {
  const std::set<std::string> names = names_in(folder);
  // transformers looks for them in this order.
  for (const char* usual : {"model.safetensors", "model.safetensors.index.json"}) {
    if (names.contains(usual)) return folder / usual;
  }
  std::vector<std::string> whole;
  bool has_shards = false;
  for (const std::string& name : names) {
    const bool is_index = name.find(".safetensors.index.") != std::string::npos && name.ends_with(".json");
    const bool is_shard = name.ends_with(".safetensors") && is_one_of_several(name);
    if (is_index || (name.ends_with(".safetensors") && !is_shard)) whole.push_back(name);
    has_shards = has_shards || is_shard;
  }
  if (whole.size() == 1) return folder / whole[0];
  require(whole.empty(), "the folder has several checkpoints; give the path of one of {}", join(whole, ", "));
  require(!has_shards, "the folder has shards, but no index of them; download model.safetensors.index.json too");
  for (const std::string& name : names) {
    require(!name.starts_with("pytorch_model") && !name.ends_with(".pt") && !name.ends_with(".pth"),
            "the folder has no safetensors, but only a PyTorch checkpoint such as {}, and isobit never unpickles; "
            "download the model as safetensors, or convert it with safetensors.torch.save_file",
            name);
  }
  throw FileError(fmt::format("load: cannot read {}: it is a folder with no safetensors file or index in it; give the "
                              "path of a file, or of the model's own folder",
                              folder.string()),
                  make_error_code(std::errc::is_a_directory));
}

/// In the cache, a repository's folder has a folder for each revision, and a file that names the current one.
fs::path current_revision(const fs::path& folder) {
  constexpr std::uintmax_t longest_hash = 128;
  std::error_code unknown;
  const fs::path reference = folder / "refs" / "main";
  if (!is_directory(folder / "snapshots", unknown) || file_size(reference, unknown) > longest_hash) return folder;
  const std::string text = read_file(reference);
  const std::string revision = text.substr(0, text.find_first_not_of("0123456789abcdef"));
  return folder / "snapshots" / revision;
}

}  // namespace

Checkpoint find_checkpoint(const fs::path& path) {
  std::error_code unknown;
  const fs::path file =
      is_directory(path, unknown) ? naming_file(path, [&] { return choose_file(current_revision(path)); }) : path;
  if (identify(file).content != Content::json) return {{file}};
  return naming_file(file, [&] { return read_index(file); });
}

}  // namespace isobit::io
