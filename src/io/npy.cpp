#include <algorithm>

#include "io/npy_header.h"
#include "isobit/creation.h"
#include "isobit/io.h"
#include "isobit/manipulation.h"
#include "ops/arguments.h"

namespace isobit {
namespace {

io::NpyHeader read_checked_header(InputFile& file) {
  io::NpyHeader header = io::read_npy_header(file);
  ops::check_shape("its header", header.shape);
  return header;
}

Array read_npy(InputFile& file, const std::optional<Device>& device) {
  io::NpyHeader header = read_checked_header(file);
  ops::check_dtype("load", header.dtype, ops::device_or_default(device));
  const int64_t byte_count = layout::element_count(header.shape) * itemsize(header.dtype);
  require(file.remaining() >= byte_count,
          "it is truncated: the shape {} of {} takes {} bytes, and only {} follow the header", header.shape,
          header.dtype, byte_count, file.remaining());

  const std::shared_ptr<std::byte> memory = runtime::allocate_host(byte_count);
  const std::span bytes(memory.get(), byte_count);
  file.read(bytes);
  const int size = itemsize(part_dtype(header.dtype));
  for (int64_t at = 0; header.is_big_endian && at < byte_count; at += size)
    std::ranges::reverse(bytes.subspan(at, size));
  if (header.is_fortran_order) std::ranges::reverse(header.shape);
  const Array x = from_bytes(bytes, header.shape, header.dtype, device);
  return header.is_fortran_order ? transpose(x) : x;
}

auto naming_npy_file(const std::filesystem::path& name, const auto& read) {
  try {
    return read();
  } catch (const ValueError& error) {
    fail("load: cannot read {}: {}", name.string(), error.what());
  }
}

}  // namespace

Array load(const std::filesystem::path& path, std::optional<Device> device) {
  InputFile file(path);
  return naming_npy_file(path, [&] { return read_npy(file, device); });
}

Array detail::parse_npy(std::string_view contents, const std::filesystem::path& name, std::optional<Device> device) {
  InputFile file(name, contents);
  return naming_npy_file(name, [&] { return read_npy(file, device); });
}

void detail::check_npy_header(std::string_view start, const std::filesystem::path& name) {
  InputFile file(name, start);
  naming_npy_file(name, [&] { return read_checked_header(file); });
}

void save(const std::filesystem::path& path, const Array& x) {
  const HostView elements = x.to_host(Order::row_major);
  const std::string_view bytes(static_cast<const char*>(elements.data.get()), x.size() * itemsize(x.dtype()));
  write_file(path, {io::npy_header(x.dtype(), x.shape()), bytes});
}

}  // namespace isobit
