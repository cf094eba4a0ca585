#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/files.h"
#include "isobit/creation.h"
#include "isobit/io.h"
#include "ops/arguments.h"

// The length of a JSON header, as 8 bytes; the header; and the arrays, row-major and little-endian, with no gaps.
namespace isobit {
namespace {

using nlohmann::json;

constexpr int64_t length_bytes = 8;
/// The format's own limit.
constexpr uint64_t most_header_bytes = 100'000'000;
constexpr std::string_view metadata_key = "__metadata__";

constexpr auto dtype_names = std::to_array<std::pair<DType, std::string_view>>({{bool_, "BOOL"},
                                                                                {int8, "I8"},
                                                                                {int16, "I16"},
                                                                                {int32, "I32"},
                                                                                {int64, "I64"},
                                                                                {uint8, "U8"},
                                                                                {uint16, "U16"},
                                                                                {uint32, "U32"},
                                                                                {uint64, "U64"},
                                                                                {float16, "F16"},
                                                                                {bfloat16, "BF16"},
                                                                                {float32, "F32"},
                                                                                {float64, "F64"},
                                                                                {complex64, "C64"}});
using NamedDType = decltype(dtype_names)::value_type;

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  int64_t begin;
  int64_t end;
};

/// Names the cause where a download has left something else in the file's place.
void refuse_impostors(std::string_view start) {
  require(!start.starts_with("version "), "it is a Git LFS pointer; fetch the data with `git lfs pull`");
  require(!start.starts_with("<!DOC") && !start.starts_with("<!doc") && !start.starts_with("<html"),
          "it is a web page; download the raw file");
  require(!start.starts_with("PK\3\4"),
          "it is a zip archive, as PyTorch's own checkpoints are; convert it to safetensors");
  require(!start.starts_with("\x1f\x8b\x08"), "it is compressed with gzip; unpack it");
}

/// Refuses a header that no file has before a tree is built of it, which takes many times its size. The parser's own
/// hook for that needs quadratic time.
class HeaderScreen final : public json::json_sax_t {
 public:
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool start_array(std::size_t /*size*/) override {
    open();
    if (!list_depth_) items_ = 0;
    list_depth_ = list_depth_.value_or(depth_);
    return true;
  }
  bool end_array() override {
    if (list_depth_ == depth_) list_depth_.reset();
    return close();
  }
  bool key(std::string& name) override {
    if (depth_ == 1) require(names_.insert(name).second, "its header names {} twice", json(name).dump());
    return true;
  }

  bool null() override { return item(); }
  bool boolean(bool /*value*/) override { return item(); }
  bool number_integer(int64_t /*value*/) override { return item(); }
  bool number_unsigned(uint64_t /*value*/) override { return item(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return item(); }
  bool string(std::string& /*value*/) override { return item(); }
  bool binary(json::binary_t& /*value*/) override { return item(); }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const json::exception& /*error*/) override {
    return false;
  }

 private:
  bool item() {
    // A shape that is only somewhat too long gets a better message later.
    constexpr int longest_list = 1024;
    require(!list_depth_ || ++items_ <= longest_list,
            "its header has a list of more than {} items, and a shape has at most {}", longest_list, max_rank);
    return true;
  }
  bool open() {
    constexpr int deepest = 3;
    require(++depth_ <= deepest + 1, "its header is nested too deeply");
    return item();
  }
  bool close() {
    --depth_;
    return true;
  }

  int depth_ = 0;
  /// Of the outermost open list, and all that is in it.
  std::optional<int> list_depth_;
  int items_ = 0;
  std::set<std::string> names_;
};

json read_header(InputFile& file) {
  require(file.remaining() >= length_bytes, "it is truncated: it has only {} bytes", file.remaining());
  const std::string start = file.read(length_bytes);
  uint64_t size = 0;
  std::memcpy(&size, start.data(), sizeof size);
  if (size > most_header_bytes) refuse_impostors(start);
  require(size <= most_header_bytes, "it is no safetensors file: its header would take {} bytes, and the limit is {}",
          size, most_header_bytes);
  require(std::cmp_less_equal(size, file.remaining()),
          "it is truncated: its header takes {} bytes, and only {} are there", size, file.remaining());

  const std::string text = file.read(static_cast<int64_t>(size));
  HeaderScreen screen;
  json header = json::sax_parse(text, &screen) ? json::parse(text, nullptr, false) : json();
  require(header.is_object(), "its header is corrupt: it is no JSON object");
  return header;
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

Entry read_entry(const std::string& name, const json& fields) {
  const auto dtype = fields.find("dtype");
  require(dtype != fields.end() && dtype->is_string(), "its header is corrupt: '{}' has no dtype", name);
  const auto* const known = std::ranges::find(dtype_names, dtype->get<std::string>(), &NamedDType::second);
  require(known != dtype_names.end(), "'{}' has the dtype {}, which isobit lacks; convert it to a wider one", name,
          dtype->dump());
  const Shape shape = read_sizes(name, fields, "shape");
  ops::check_shape("'" + name + "'", shape);
  const Shape offsets = read_sizes(name, fields, "data_offsets");
  const int64_t bytes = layout::element_count(shape) * itemsize(known->first);
  require(offsets.size() == 2 && offsets[1] - offsets[0] == bytes,
          "its header is corrupt: '{}' is {} of {}, which takes {} bytes, but its offsets are {}", name, shape,
          known->first, bytes, offsets);
  return {name, known->first, shape, offsets[0], offsets[1]};
}

NamedArrays read_safetensors(InputFile& file, const Device& device) {
  const json header = read_header(file);
  std::vector<Entry> entries;
  for (const auto& [name, fields] : header.items()) {
    if (name != metadata_key) entries.push_back(read_entry(name, fields));
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    require(entry.begin == end,
            "its header is corrupt: '{}' starts at byte {} of the data, and the array before it ends at {}", entry.name,
            entry.begin, end);
    ops::check_dtype("load", entry.dtype, device.impl());
    end = entry.end;
  }
  require(end <= file.remaining(), "it is truncated: its arrays take {} bytes, and only {} follow the header", end,
          file.remaining());
  require(end == file.remaining(), "it is corrupt: {} bytes follow its last array", file.remaining() - end);

  NamedArrays arrays;
  for (const Entry& entry : entries) {
    const int64_t bytes = entry.end - entry.begin;
    const std::shared_ptr<const std::byte> mapped = bytes > 0 ? file.map(entry.begin, bytes) : nullptr;
    arrays.emplace(entry.name, from_bytes(std::span(mapped.get(), bytes), entry.shape, entry.dtype, device));
  }
  return arrays;
}

}  // namespace

NamedArrays load_safetensors(const std::filesystem::path& path, std::optional<Device> device) {
  InputFile file(path);
  try {
    return read_safetensors(file, Device(ops::device_or_default(device)));
  } catch (const ValueError& error) {
    fail("load: cannot read {}: {}", path.string(), error.what());
  }
}

std::map<std::string, std::string> load_safetensors_metadata(const std::filesystem::path& path) {
  InputFile file(path);
  try {
    const json metadata = read_header(file).value(metadata_key, json());
    if (metadata.is_null()) return {};
    require(metadata.is_object() && std::ranges::all_of(metadata, &json::is_string),
            "its header is corrupt: the metadata must map strings to strings");
    return metadata;
  } catch (const ValueError& error) {
    fail("load: cannot read {}: {}", path.string(), error.what());
  }
}

void save(const std::filesystem::path& path, const NamedArrays& arrays,
          const std::map<std::string, std::string>& metadata) {
  // With the widest elements first, each array is aligned.
  std::vector<std::pair<std::string, Array>> ordered(arrays.begin(), arrays.end());
  std::ranges::stable_sort(ordered, std::greater(), [](const auto& named) { return itemsize(named.second.dtype()); });
  json header = json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  std::vector<HostView> held;
  std::vector<std::string_view> parts(2);
  int64_t end = 0;
  for (const auto& [name, x] : ordered) {
    require(name != metadata_key, "save: safetensors keeps the name '{}' for itself; choose another", name);
    const auto* const known = std::ranges::find(dtype_names, x.dtype(), &NamedDType::first);
    require<TypeError>(known != dtype_names.end(),
                       "save: safetensors has no {}, which '{}' is; save its view as float64", x.dtype(), name);
    const int64_t bytes = x.size() * itemsize(x.dtype());
    header[name] = {{"dtype", known->second},
                    {"shape", std::vector(x.shape().begin(), x.shape().end())},
                    {"data_offsets", {end, end + bytes}}};
    parts.emplace_back(static_cast<const char*>(held.emplace_back(x.to_host(Order::row_major)).data.get()), bytes);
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
  require(size <= most_header_bytes, "save: the header takes {} bytes, and the limit is {}; use several files", size,
          most_header_bytes);
  parts[0] = {reinterpret_cast<const char*>(&size), sizeof size};
  parts[1] = text;
  write_file(path, parts);
}

}  // namespace isobit
