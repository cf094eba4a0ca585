#include <algorithm>

#include "io/elements.h"
#include "io/formats.h"
#include "io/npy_header.h"
#include "isobit/manipulation.h"

namespace isobit {
namespace {

/// Reads the header, and checks that all the elements follow. `file` may be only the start of a file of `size` bytes.
io::NpyHeader read_checked_header(InputFile& file, int64_t size, const runtime::Device& device) {
  const int64_t unseen = size - file.remaining();
  io::NpyHeader header = io::read_npy_header(file);
  ops::check_shape("its header", header.shape);
  ops::check_dtype("load", header.dtype, device);
  require(file.remaining() + unseen >= header.bytes(),
          "it is truncated: the shape {} of {} takes {} bytes, and only {} follow the header", header.shape,
          header.dtype, header.bytes(), file.remaining() + unseen);
  return header;
}

io::BlankArray blank_for(const io::NpyHeader& header, runtime::Device& device) {
  Shape stored = header.shape;
  if (header.is_fortran_order) std::ranges::reverse(stored);
  return {stored, header.dtype, header.is_big_endian, device};
}

Array oriented(const Array& stored, const io::NpyHeader& header) {
  return header.is_fortran_order ? transpose(stored) : stored;
}

}  // namespace

Array load(const std::filesystem::path& path, std::optional<Device> device) {
  InputFile file(path);
  runtime::Device& target = ops::device_or_default(device);
  const io::NpyHeader header = io::naming_file(path, [&] {
    io::require_content(path, io::Content::npy);
    return read_checked_header(file, file.remaining(), target);
  });
  io::BlankArray blank = blank_for(header, target);
  blank.append(file);
  return oriented(blank.finish(), header);
}

void save(const std::filesystem::path& path, const Array& x) {
  OutputFile file(path);
  file.write(io::npy_header(x.dtype(), x.shape()));
  io::write_elements(x, file);
  file.finish();
}

std::pair<std::string, std::vector<Array>> bridge::npy_parts(const Array& x) {
  return {io::npy_header(x.dtype(), x.shape()), io::pieces_of(x)};
}

struct bridge::NpzReader::State {
  std::filesystem::path archive;
  runtime::Device* device;
  std::vector<io::NpyHeader> headers{};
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
      const io::NpyHeader& header = state_->headers.emplace_back(read_checked_header(file, size, *state_->device));
      const int64_t offset = std::ssize(start) - file.remaining();
      // The checksum covers the whole member, and reading to its end could take long: a small archive can hold much.
      require(size - offset == header.bytes(), "it is damaged: {} bytes follow its last element",
              size - offset - header.bytes());
      return offset;
    } catch (const io::UnknownDType& error) {
      return state_->unread[name] = error.what();
    } catch (const io::NotNpy&) {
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
  for (const io::NpyHeader& header : state.headers) bytes += static_cast<double>(header.bytes());
  io::require_capacity(state.archive, bytes, *state.device);
  for (const io::NpyHeader& header : state.headers) state.blanks.push_back(blank_for(header, *state.device));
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
