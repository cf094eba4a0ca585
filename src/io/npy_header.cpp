#include "io/npy_header.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <set>

#include "base/check.h"
#include "base/dtypes.h"
#include "io/formats.h"
#include "layout/view.h"

// The magic string, two version bytes, the length of the text, and the text: a Python dict, padded with spaces.
namespace isobit::io {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr int64_t longest_text = 65535;
constexpr std::size_t data_alignment = 64;

/// NumPy's code for a dtype is the first letter of its name and its size. For one of ml_dtypes, the letter is V.
std::string type_code(DType dtype) {
  return fmt::format("{}{}", row_of(dtype).is_in_numpy ? name(dtype)[0] : 'V', itemsize(dtype));
}

class DictParser {
 public:
  explicit DictParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    NpyHeader header;
    std::set<std::string_view> keys;
    expect("{");
    sequence("}", [&] {
      const std::string_view key = quoted();
      expect(":");
      keys.insert(key);
      if (key == "descr") return read_dtype(header);
      if (key == "shape") return read_shape(header.shape);
      require(key == "fortran_order", "its header has the unknown key '{}'", printable(key));
      header.is_fortran_order = accept("True");
      if (!header.is_fortran_order) expect("False");
    });
    require(keys.size() == 3, "its header lacks one of descr, fortran_order and shape");
    return header;
  }

 private:
  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void check(bool holds, std::string_view wanted) const {
    require(holds, "its header is damaged: expected {} at '{}'", wanted, printable(rest_));
  }
  void expect(std::string_view token) { check(accept(token), token); }

  /// Parses items between commas. A comma may follow the last.
  void sequence(std::string_view close, auto item) {
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view quoted() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::size_t end = rest_.find(quote);
    check(end != std::string_view::npos, "a closing quote");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void read_dtype(NpyHeader& header) {
    require<UnknownDType>(!accept("["), "it holds a structured dtype; save each field as an array of its own");
    const std::string_view description = quoted();
    const std::string_view code = description.substr(description.find_first_of("<>|=") == 0 ? 1 : 0);
    require<UnknownDType>(!code.starts_with('O'),
                          "it holds Python objects, which are never unpickled; save an array of numbers");
    const auto* dtype = std::ranges::find(all_dtypes, code, type_code);
    require<UnknownDType>(
        dtype != all_dtypes.end(),
        "its dtype '{}' is not supported; save bool, integers, or real or complex floats of up to 64 bits a part",
        printable(description));
    header.dtype = *dtype;
    header.is_big_endian = description.starts_with('>');
  }

  void read_shape(Shape& shape) {
    shape.clear();
    expect("(");
    sequence(")", [&] {
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      check(error == std::errc(), "a size");
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2 wrote it after long integers.
    });
  }

  std::string_view rest_;
};

std::string read_exactly(InputFile& file, int64_t count) {
  require(file.remaining() >= count, "it is truncated inside its header");
  return file.read(count);
}

}  // namespace

int64_t NpyHeader::bytes() const { return layout::element_count(shape) * itemsize(dtype); }

NpyHeader read_npy_header(InputFile& file) {
  require<NotNpy>(file.remaining() > 0, "it is empty");
  const std::string start = file.read(std::min<int64_t>(file.remaining(), std::ssize(magic)));
  require<NotNpy>(magic.starts_with(start),
                  "it does not start as a .npy, .npz or safetensors file does; read it with the library that wrote it, "
                  "and pass the numbers to asarray");
  const int version = static_cast<unsigned char>(read_exactly(file, 2)[0]);
  require(version >= 1 && version <= 3, "its format version {} is not 1, 2 or 3", version);
  const std::string length_bytes = read_exactly(file, version == 1 ? 2 : 4);
  int64_t text_length = 0;
  std::memcpy(&text_length, length_bytes.data(), length_bytes.size());
  require(text_length <= longest_text, "its header of {} bytes is past the limit of {}", text_length, longest_text);
  return DictParser(read_exactly(file, text_length)).parse();
}

std::string npy_header(DType dtype, const Shape& shape) {
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}",
                                 itemsize(dtype) == 1 ? '|' : '<', type_code(dtype), shape);
  const std::size_t before_text = magic.size() + 4;
  text.append(data_alignment - 1 - (before_text + text.size()) % data_alignment, ' ').append("\n");
  return std::string(magic) + '\1' + '\0' + static_cast<char>(text.size() & 0xff) +
         static_cast<char>(text.size() >> 8) + text;
}

}  // namespace isobit::io
