#include "io/safetensors.h"

#include <algorithm>
#include <locale>
#include <set>

#include "io/formats.h"
#include "isobit/creation.h"

// A file has the header's length in 8 bytes, a JSON header, and the arrays: row-major, little-endian and with no gaps.
namespace isobit {
namespace {

using nlohmann::json;

constexpr int64_t length_bytes = 8;
constexpr std::string_view metadata_key = "__metadata__";

/// The format's name for a dtype, or nothing if it lacks that.
std::optional<std::string> name_in_file(DType dtype) {
  if (dtype == complex128) return std::nullopt;
  std::string name(row_of(dtype).short_name);
  std::ranges::transform(name, name.begin(), [](char c) { return std::toupper(c, std::locale::classic()); });
  return name;
}

struct TensorInfo {
  std::string name;
  /// The dtype as the file spells it.
  std::string dtype_name;
  /// It is empty if isobit lacks that dtype.
  std::optional<DType> dtype;
  Shape shape;
  int64_t begin;
  int64_t end;
};

json read_header(InputFile& file) {
  require(file.remaining() >= length_bytes, "it is truncated: it has only {} bytes", file.remaining());
  const std::string start = file.read(length_bytes);
  uint64_t size = 0;
  std::memcpy(&size, start.data(), sizeof size);
  require(size <= io::most_json_bytes, "it is no safetensors file: its header would take {} bytes, and the limit is {}",
          size, io::most_json_bytes);
  require(std::cmp_less_equal(size, file.remaining()),
          "it is truncated: its header takes {} bytes, and only {} are there", size, file.remaining());

  constexpr int deepest = 3;
  return io::parse_object(file.read(static_cast<int64_t>(size)), "its header", deepest);
}

Shape read_sizes(const std::string& name, const json& fields, const char* key) {
  const auto is_size = [](const json& number) {
    return number.is_number_unsigned() && number.get<uint64_t>() <= INT64_MAX;
  };
  const auto found = fields.find(key);
  require(found != fields.end() && found->is_array() && std::ranges::all_of(*found, is_size),
          "its header is corrupt: the {} of '{}' must be a list of sizes", key, name);
  const auto sizes = found->get<std::vector<int64_t>>();
  return {sizes.begin(), sizes.end()};
}

TensorInfo read_entry(const std::string& name, const json& fields) {
  const auto dtype = fields.find("dtype");
  require(dtype != fields.end() && dtype->is_string(), "its header is corrupt: '{}' has no dtype", name);
  const auto* const known = std::ranges::find(all_dtypes, std::optional(dtype->get<std::string>()), name_in_file);
  const Shape shape = read_sizes(name, fields, "shape");
  const Shape offsets = read_sizes(name, fields, "data_offsets");
  require(offsets.size() == 2 && offsets[0] <= offsets[1], "its header is corrupt: the offsets of '{}' are {}", name,
          offsets);
  TensorInfo entry{name, io::printable(dtype->get<std::string>()), std::nullopt, shape, offsets[0], offsets[1]};
  if (known == all_dtypes.end()) return entry;
  entry.dtype = *known;
  ops::check_shape("'" + name + "'", shape);
  const int64_t bytes = layout::element_count(shape) * itemsize(*known);
  require(offsets[1] - offsets[0] == bytes,
          "its header is corrupt: '{}' is {} of {}, which takes {} bytes, but its offsets are {}", name, shape, *known,
          bytes, offsets);
  return entry;
}

/// Reads up to the first array, and checks that they fill the rest of the file.
std::vector<TensorInfo> read_entries(InputFile& file) {
  const json header = read_header(file);
  std::vector<TensorInfo> entries;
  for (const auto& [name, fields] : header.items()) {
    if (name != metadata_key) entries.push_back(read_entry(name, fields));
  }
  std::ranges::sort(entries, {}, [](const TensorInfo& entry) { return std::pair(entry.begin, entry.end); });
  int64_t end = 0;
  for (const TensorInfo& entry : entries) {
    require(entry.begin == end,
            "its header is corrupt: '{}' starts at byte {} of the data, and the array before it ends at {}", entry.name,
            entry.begin, end);
    end = entry.end;
  }
  require(end <= file.remaining(), "it is truncated: its arrays take {} bytes, and only {} follow the header", end,
          file.remaining());
  require(end == file.remaining(), "it is corrupt: {} bytes follow its last array", file.remaining() - end);
  return entries;
}

auto reading_shard(const std::filesystem::path& path, const auto& read) {
  InputFile file(path);
  return io::naming_file(path, [&] {
    io::require_content(path, io::Content::safetensors);
    return read(file);
  });
}

/// Visits each tensor of the checkpoint once, with its shard open. The index settles which of two copies counts.
void for_each_tensor(const io::Checkpoint& checkpoint,
                     const std::function<void(const TensorInfo&, const InputFile&)>& visit) {
  std::set<std::string> seen;
  for (int number = 0; number < length(checkpoint.shards); ++number) {
    reading_shard(checkpoint.shards[number], [&](InputFile& file) {
      for (const TensorInfo& entry : read_entries(file)) {
        const auto listed = checkpoint.places.find(entry.name);
        if (listed != checkpoint.places.end() && listed->second != number) continue;
        require(seen.insert(entry.name).second, "'{}' is in another shard too, and the index does not say which counts",
                entry.name);
        visit(entry, file);
      }
    });
  }
  for (const auto& [name, number] : checkpoint.places) {
    require(seen.contains(name),
            "load: cannot read {}: the index puts '{}' in it, but it has no such tensor; download both again",
            checkpoint.shards[number].string(), name);
  }
}

}  // namespace

NamedArrays load_safetensors(const std::filesystem::path& path, std::optional<Device> device, Unread& unread) {
  const io::Checkpoint checkpoint = io::find_checkpoint(path);
  runtime::Device& target = ops::device_or_default(device);
  unread.clear();
  // A first pass checks every header, so that a fault in the last shard shows before any tensor is read.
  double total = 0;
  for_each_tensor(checkpoint, [&](const TensorInfo& entry, const InputFile& /*file*/) {
    if (!entry.dtype) return;
    ops::check_dtype("load", *entry.dtype, target);
    total += static_cast<double>(entry.end - entry.begin);
  });
  io::require_capacity(path, total, target);

  NamedArrays arrays;
  for_each_tensor(checkpoint, [&](const TensorInfo& entry, const InputFile& file) {
    if (!entry.dtype) {
      unread[entry.name] =
          fmt::format("it has the dtype \"{}\", which isobit lacks; convert it to a wider one", entry.dtype_name);
      return;
    }
    const int64_t bytes = entry.end - entry.begin;
    const std::shared_ptr<const std::byte> mapped = bytes > 0 ? file.map(entry.begin, bytes) : nullptr;
    arrays.emplace(entry.name, from_bytes(std::span(mapped.get(), bytes), entry.shape, *entry.dtype, Device(target)));
  });
  if (arrays.empty() && !unread.empty()) io::refuse_all_unread(path, unread);
  return arrays;
}

NamedArrays load_safetensors(const std::filesystem::path& path, std::optional<Device> device) {
  Unread unread;
  NamedArrays arrays = load_safetensors(path, device, unread);
  if (!unread.empty())
    warn_once(fmt::format("load: left out of {}: {}", path.string(), bridge::describe_unread(unread)));
  return arrays;
}

std::map<std::string, std::string> load_safetensors_metadata(const std::filesystem::path& path) {
  io::Checkpoint checkpoint = io::find_checkpoint(path);
  for (const std::filesystem::path& shard : checkpoint.shards) {
    reading_shard(shard, [&](InputFile& file) {
      const json metadata = read_header(file).value(metadata_key, json());
      if (metadata.is_null()) return;
      require(metadata.is_object() && std::ranges::all_of(metadata, &json::is_string),
              "its header is corrupt: the metadata must map strings to strings");
      checkpoint.metadata.merge(metadata.get<std::map<std::string, std::string>>());
    });
  }
  return checkpoint.metadata;
}

void save(const std::filesystem::path& path, const NamedArrays& arrays,
          const std::map<std::string, std::string>& metadata) {
  // With the widest elements first, each array is aligned.
  std::vector<std::pair<std::string, Array>> ordered(arrays.begin(), arrays.end());
  std::ranges::stable_sort(ordered, std::greater(), [](const auto& named) { return itemsize(named.second.dtype()); });
  json header = json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  int64_t end = 0;
  for (const auto& [name, x] : ordered) {
    require(name != metadata_key, "save: safetensors keeps the name '{}' for itself; choose another", name);
    const std::optional<std::string> dtype_name = name_in_file(x.dtype());
    if (!dtype_name)
      fail<TypeError>("save: safetensors has no {}, which '{}' is; save its view as float64", x.dtype(), name);
    const int64_t bytes = x.size() * itemsize(x.dtype());
    header[name] = {{"dtype", *dtype_name},
                    {"shape", std::vector(x.shape().begin(), x.shape().end())},
                    {"data_offsets", {end, end + bytes}}};
    end += bytes;
  }

  std::string text;
  try {
    text = header.dump();
  } catch (const json::type_error& error) {
    fail("save: names and metadata must be UTF-8 ({})", error.what());
  }
  text.resize(round_up(std::ssize(text), length_bytes), ' ');
  const uint64_t size = text.size();
  require(size <= io::most_json_bytes, "save: the header takes {} bytes, and the limit is {}; use several files", size,
          io::most_json_bytes);
  OutputFile file(path);
  file.write({reinterpret_cast<const char*>(&size), sizeof size});
  file.write(text);
  for (const auto& [name, x] : ordered) io::write_elements(x, file);
  file.finish();
}

}  // namespace isobit
