#include <algorithm>

#include "base/interrupts.h"
#include "bridge/files.h"
#include "io/formats.h"
#include "isobit/eval.h"
#include "runtime/replay/tape.h"

namespace isobit::io {
namespace {

constexpr int64_t piece_bytes = bridge::NpzReader::piece_bytes;

/// Cuts the view along its first axis that has more than one index, and again if the slices are still too large.
void add_pieces(const Array& whole, const layout::View& view, std::vector<Array>& pieces) {
  const int64_t bytes = view.size() * itemsize(whole.dtype());
  if (bytes <= piece_bytes) return pieces.push_back(ops::with_view(whole, view));
  const auto axis = std::ranges::find_if(view.shape, [](int64_t size) { return size > 1; }) - view.shape.begin();
  const int64_t size = view.shape[axis];
  const int64_t step = std::max<int64_t>(piece_bytes / (bytes / size), 1);
  layout::View slice = view;
  for (int64_t first = 0; first < size; first += step) {
    slice.shape[axis] = std::min(step, size - first);
    slice.offset = view.offset + first * view.strides[axis];
    add_pieces(whole, slice, pieces);
  }
}

void make_native(std::span<std::byte> piece, DType dtype, bool is_big_endian) {
  const int size = itemsize(part_dtype(dtype));
  for (int64_t at = 0; is_big_endian && at < std::ssize(piece); at += size)
    std::ranges::reverse(piece.subspan(at, size));
  // A stored bool is always 0 or 1.
  if (dtype == bool_)
    std::ranges::transform(piece, piece.begin(), [](std::byte byte) { return std::min(byte, std::byte{1}); });
}

}  // namespace

std::vector<Array> pieces_of(const Array& x) {
  std::vector<Array> pieces;
  // A small part of a large pending array is not evaluated here, so that each piece computes only what it needs.
  if (x.size() * itemsize(x.dtype()) > piece_bytes && x.size() >= x.impl().node->size / 2) eval(x);
  add_pieces(x, x.impl().view, pieces);
  return pieces;
}

void write_elements(const Array& x, OutputFile& file) {
  for (const Array& piece : pieces_of(x)) {
    interrupts::check();
    const HostView elements = piece.to_host(Order::row_major);
    const auto bytes = static_cast<std::size_t>(piece.size() * itemsize(piece.dtype()));
    file.write({static_cast<const char*>(elements.data.get()), bytes});
  }
}

BlankArray::BlankArray(Shape shape, DType dtype, bool is_big_endian, runtime::Device& device)
    : shape_(std::move(shape)),
      dtype_(dtype),
      is_big_endian_(is_big_endian),
      device_(&device),
      bytes_(layout::element_count(shape_) * itemsize(dtype)) {
  if (bytes_ == 0) return;
  const runtime::Tape::Scope as_a_constant(nullptr);
  runtime::Stream& stream = *runtime::current_stream(device);
  buffer_ = device.allocate(bytes_, stream);
  const auto held = device.lock();
  buffer_->before_access(stream, true);
}

void BlankArray::append(InputFile& file) {
  const bool is_host = device_->is_host();
  const std::shared_ptr<std::byte> stage = is_host ? nullptr : runtime::allocate_host(std::min(bytes_, piece_bytes));
  while (filled_ < bytes_ && file.remaining() > 0) {
    interrupts::check();
    const std::span piece(is_host ? static_cast<std::byte*>(buffer_->memory()) + filled_ : stage.get(),
                          std::min({piece_bytes, bytes_ - filled_, file.remaining()}));
    invariant(std::ssize(piece) % itemsize(dtype_) == 0, "a piece ends inside an element");
    file.read(piece);
    make_native(piece, dtype_, is_big_endian_);
    if (!is_host) runtime::current_stream(*device_)->upload(buffer_->memory(), filled_, piece);
    filled_ += std::ssize(piece);
  }
}

Array BlankArray::finish() {
  invariant(filled_ == bytes_, "only {} of an array's {} bytes were read", filled_, bytes_);
  if (bytes_ == 0) return Array(graph::empty(shape_, dtype_, *device_));
  const auto held = device_->lock();
  buffer_->after_access(runtime::current_stream(*device_)->mark(), true);
  return Array(graph::stored(std::move(buffer_), 0, layout::element_count(shape_), dtype_,
                             layout::View::row_major(shape_), *device_));
}

void require_capacity(const std::filesystem::path& path, double bytes, const runtime::Device& device) {
  require<OutOfMemoryError>(
      bytes <= static_cast<double>(device.capacity()),
      "load: out of memory on {}: the arrays in {} take {:.0f} bytes, and isobit may use {}; load "
      "smaller files, or use a larger device or set_memory_limit",
      device.name(), path.string(), bytes, device.capacity());
}

}  // namespace isobit::io
