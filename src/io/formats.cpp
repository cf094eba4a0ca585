#include "io/formats.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/files.h"
#include "base/text.h"

namespace isobit {
namespace {

using namespace std::string_view_literals;
using io::Content;

struct Signature {
  std::string_view start;
  std::string_view refusal;
};

constexpr std::string_view picture = "it is a picture; read it with Pillow, and pass it to asarray";
constexpr std::string_view wide_text =
    "it is UTF-16 text; save an index as UTF-8, or read a table with pandas and pass it to asarray";

// clang-format off
constexpr auto foreign_signatures = std::to_array<Signature>({
  {"version https://git-lfs", "it is a Git LFS pointer, which stands for data that was not downloaded; fetch that with `git lfs pull`"},
  {"\x80\x02\x8a\x0a", "it is a PyTorch checkpoint in the old format, a pickle, and isobit never unpickles; convert it with "
                       "safetensors.torch.save_file(torch.load(path, weights_only=True), 'model.safetensors')"},
  {"\x1f\x8b\x08", "it is compressed with gzip; unpack it"},
  {"BZh91AY", "it is compressed with bzip2; unpack it"},
  {"\xfd" "7zXZ", "it is compressed with xz; unpack it"},
  {"\x28\xb5\x2f\xfd", "it is compressed with zstd; unpack it"},
  {"\x89HDF", "it is an HDF5 file; read it with h5py, and pass the arrays to asarray"},
  {"MATLAB ", "it is a MATLAB file; read it with scipy.io.loadmat, and pass the arrays to asarray"},
  {"PAR1", "it is a Parquet table; read it with pandas or pyarrow, and pass the numbers to asarray"},
  {"GGUF", "it is a GGUF model; download the model as safetensors"},
  {"\x89PNG", picture}, {"\xff\xd8\xff", picture},
  {"\xff\xfe", wide_text}, {"\xfe\xff", wide_text},
});
// clang-format on

std::string lower_suffix(const std::filesystem::path& path) {
  std::string suffix = path.extension();
  std::ranges::transform(suffix, suffix.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return suffix;
}

bool is_one_of(std::string_view suffix, std::initializer_list<std::string_view> suffixes) {
  return std::ranges::count(suffixes, suffix) > 0;
}

bool has_at(std::string_view text, std::size_t place, std::string_view part) {
  return text.size() >= place && text.substr(place).starts_with(part);
}

/// In a PyTorch checkpoint, the pickle is the zip archive's first member.
bool starts_with_pickle(std::string_view zip) {
  constexpr std::size_t name_start = 30;
  if (zip.size() < name_start) return false;
  return zip.substr(name_start, static_cast<unsigned char>(zip[26])).ends_with("/data.pkl");
}

io::Identity identify_text(std::string_view text, std::string_view suffix) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  if (has_at(text, first, "<!") || has_at(text, first, "<html"))
    return {Content::foreign, "it is a web page; download the raw file"};
  if (has_at(text, first, "{") || has_at(text, first, "[") || suffix == ".json")
    return {Content::json, "it is JSON; if it is a sharded checkpoint's index, read it with load_safetensors"};
  if (is_one_of(suffix, {".csv", ".tsv"}) || text.find_first_of(",;\t") < text.find('\n')) {
    return {Content::foreign,
            "it is CSV or other delimited text; read it with numpy.loadtxt or pandas.read_csv, and pass the numbers to "
            "asarray"};
  }
  return {Content::foreign,
          "it is text; if it has columns of numbers, as CSV does, read it with numpy.loadtxt and pass it to asarray"};
}

io::Identity identify_start(std::string_view start, std::string_view suffix) {
  if (start.starts_with("\x93NUMPY")) return {Content::npy, "it is a .npy file; read it with load"};
  // A safetensors file starts with 8 bytes of length, and then JSON.
  if (has_at(start, 4, "\0\0\0\0{"sv))
    return {Content::safetensors, "it is safetensors; read it with load_safetensors"};
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) {
    if (suffix != ".npz" && starts_with_pickle(start)) return {Content::foreign, io::pytorch_refusal};
    if (suffix == ".xlsx")
      return {Content::foreign, "it is an Excel workbook; read it with pandas, and pass the numbers to asarray"};
    return {Content::zip, "it is a zip archive, such as .npz or a PyTorch checkpoint; unpack it, or convert it"};
  }
  for (const Signature& signature : foreign_signatures) {
    if (start.starts_with(signature.start)) return {Content::foreign, signature.refusal};
  }
  // A file that is cut short inside its first field could be mistaken for a pickle or for text below.
  constexpr std::size_t length_bytes = 8;
  if (start.size() <= length_bytes && is_one_of(suffix, {".safetensors", ".npz"})) return {Content::unknown};
  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    return {
        Content::foreign,
        "it is a Python pickle, and isobit never unpickles; if you trust it, read it with pickle or torch.load, and "
        "pass the arrays to asarray"};
  }
  if (has_at(start, 257, "ustar")) return {Content::foreign, "it is a tar archive; unpack it"};
  const auto is_control = [](unsigned char c) { return c == 0xff || (c < ' ' && std::isspace(c) == 0); };
  if (!start.empty() && start[0] != '\x93' && std::ranges::none_of(start, is_control))
    return identify_text(start, suffix);
  if (suffix == ".onnx") return {Content::foreign, "it is an ONNX model; download the model as safetensors"};
  if (!start.empty() && is_one_of(suffix, {".bin", ".raw", ".dat"})) {
    return {Content::foreign,
            "it has no header that gives a dtype and a shape; if it holds raw numbers, read it with numpy.fromfile and "
            "pass it to asarray"};
  }
  return {Content::unknown};
}

}  // namespace

io::Identity io::identify(const std::filesystem::path& path) {
  constexpr int64_t telling_bytes = 512;
  InputFile file(path);
  return identify_start(file.read(std::min(file.remaining(), telling_bytes)), lower_suffix(path));
}

void io::require_content(const std::filesystem::path& path, Content wanted) {
  const Identity found = identify(path);
  require(found.content == wanted || found.content == Content::unknown, "{}", found.refusal);
}

std::string io::printable(std::string_view text) {
  std::string shown(text.substr(0, 40));
  std::ranges::replace_if(shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
}

void io::refuse_all_unread(const std::filesystem::path& path, const Unread& unread) {
  fail("load: cannot read {}: it holds no array that isobit can read: {}", path.string(),
       bridge::describe_unread(unread));
}

std::string bridge::describe_unread(const Unread& unread) {
  constexpr int most_shown = 4;
  std::vector<std::string> shown;
  for (auto next = unread.begin(); next != unread.end() && length(shown) < most_shown; ++next)
    shown.push_back(fmt::format("'{}' ({})", next->first, next->second));
  if (length(unread) > most_shown) shown.push_back(fmt::format("and {} more", length(unread) - most_shown));
  return join(shown, ", ");
}

bridge::FileFormat bridge::format_of(const std::filesystem::path& path) {
  if (std::error_code unknown; is_directory(path, unknown)) return FileFormat::safetensors;
  const std::string suffix = lower_suffix(path);
  const Content content = io::identify(path).content;
  if (content == Content::npy) return FileFormat::npy;
  if (content == Content::safetensors || content == Content::json || suffix == ".safetensors")
    return FileFormat::safetensors;
  return content == Content::zip || (content == Content::unknown && suffix == ".npz") ? FileFormat::npz
                                                                                      : FileFormat::npy;
}

}  // namespace isobit
