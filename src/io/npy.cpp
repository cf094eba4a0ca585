#include <algorithm>
#include <charconv>
#include <cstring>
#include <set>

#include "io/formats.h"
#include "isobit/manipulation.h"

// A .npy header has a magic string, two version bytes, a length, and a Python dict that is padded with spaces.
namespace isobit {

struct NpyHeader {  // NOLINT(misc-use-internal-linkage): NpzReader holds some
  DType dtype = float32;
  Shape shape{};
  bool is_big_endian = false;
  bool is_fortran_order = false;

  /// The size of all the elements.
  int64_t bytes() const { return layout::element_count(shape) * itemsize(dtype); }
};

namespace {

// After these two errors, an archive's other members can still be read.
struct NotNpy : ValueError {
  using ValueError::ValueError;
};
struct UnknownDType : ValueError {
  using ValueError::ValueError;
};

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
      require(key == "fortran_order", "its header has the unknown key '{}'", io::printable(key));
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
    require(holds, "its header is damaged: expected {} at '{}'", wanted, io::printable(rest_));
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
        io::printable(description));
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

/// Reads up to the first element. A ValueError gives the cause, without naming the file.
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

/// The bytes before the first element of a little-endian, row-major array.
std::string npy_header(DType dtype, const Shape& shape) {
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}",
                                 itemsize(dtype) == 1 ? '|' : '<', type_code(dtype), shape);
  const std::size_t before_text = magic.size() + 4;
  text.append(data_alignment - 1 - (before_text + text.size()) % data_alignment, ' ').append("\n");
  return std::string(magic) + '\1' + '\0' + static_cast<char>(text.size() & 0xff) +
         static_cast<char>(text.size() >> 8) + text;
}

/// Reads the header, and checks that all the elements follow. `file` may be only the start of a file of `size` bytes.
NpyHeader read_checked_header(InputFile& file, int64_t size, const runtime::Device& device) {
  const int64_t unseen = size - file.remaining();
  NpyHeader header = read_npy_header(file);
  ops::check_shape("its header", header.shape);
  ops::check_dtype("load", header.dtype, device);
  require(file.remaining() + unseen >= header.bytes(),
          "it is truncated: the shape {} of {} takes {} bytes, and only {} follow the header", header.shape,
          header.dtype, header.bytes(), file.remaining() + unseen);
  return header;
}

io::BlankArray blank_for(const NpyHeader& header, runtime::Device& device) {
  Shape stored = header.shape;
  if (header.is_fortran_order) std::ranges::reverse(stored);
  return {stored, header.dtype, header.is_big_endian, device};
}

Array oriented(const Array& stored, const NpyHeader& header) {
  return header.is_fortran_order ? transpose(stored) : stored;
}

}  // namespace

Array load(const std::filesystem::path& path, std::optional<Device> device) {
  InputFile file(path);
  runtime::Device& target = ops::device_or_default(device);
  const NpyHeader header = io::naming_file(path, [&] {
    io::require_content(path, io::Content::npy);
    return read_checked_header(file, file.remaining(), target);
  });
  io::BlankArray blank = blank_for(header, target);
  blank.append(file);
  return oriented(blank.finish(), header);
}

void save(const std::filesystem::path& path, const Array& x) {
  OutputFile file(path);
  file.write(npy_header(x.dtype(), x.shape()));
  io::write_elements(x, file);
  file.finish();
}

std::pair<std::string, std::vector<Array>> bridge::npy_parts(const Array& x) {
  return {npy_header(x.dtype(), x.shape()), io::pieces_of(x)};
}

struct bridge::NpzReader::State {
  std::filesystem::path archive;
  runtime::Device* device;
  std::vector<NpyHeader> headers{};
  Unread unread{};
  std::vector<io::BlankArray> blanks{};
  std::size_t taken = 0;
};

bridge::NpzReader::NpzReader(std::filesystem::path archive, std::optional<Device> device)
    : state_(std::make_shared<State>(State{std::move(archive), &ops::device_or_default(device)})) {}

std::variant<int64_t, std::string> bridge::NpzReader::add(const std::string& name, int64_t size,
                                                          std::string_view start) {
  return io::naming_file(name + " in " + state_->archive.string(), [&]() -> std::variant<int64_t, std::string> {
    try {
      InputFile file(name, start);
      const NpyHeader& header = state_->headers.emplace_back(read_checked_header(file, size, *state_->device));
      const int64_t offset = std::ssize(start) - file.remaining();
      // The checksum covers the whole member, and reading to its end could take long: a small archive can hold much.
      require(size - offset == header.bytes(), "it is damaged: {} bytes follow its last element",
              size - offset - header.bytes());
      return offset;
    } catch (const UnknownDType& error) {
      return state_->unread[name] = error.what();
    } catch (const NotNpy&) {
      if (name.ends_with(".npy")) throw;
      return state_->unread[name] = "it is no .npy file; read it with zipfile";
    }
  });
}

void bridge::NpzReader::allocate() {
  State& state = *state_;
  if (state.headers.empty() && !state.unread.empty()) {
    require(std::ranges::none_of(state.unread, [](const auto& each) { return each.first.ends_with("data.pkl"); }),
            "load: cannot read {}: {}", state.archive.string(), io::pytorch_refusal);
    io::refuse_all_unread(state.archive, state.unread);
  }
  double bytes = 0;
  for (const NpyHeader& header : state.headers) bytes += static_cast<double>(header.bytes());
  io::require_capacity(state.archive, bytes, *state.device);
  for (const NpyHeader& header : state.headers) state.blanks.push_back(blank_for(header, *state.device));
}

void bridge::NpzReader::append(std::string_view piece) {
  InputFile file({}, piece);
  state_->blanks.at(state_->taken).append(file);
}

Array bridge::NpzReader::take() {
  const std::size_t number = state_->taken++;
  return oriented(state_->blanks.at(number).finish(), state_->headers[number]);
}

}  // namespace isobit
