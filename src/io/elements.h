#pragma once

#include <vector>

#include "base/files.h"
#include "ops/arguments.h"

// Moves an array's elements between a file and a device in pieces, so that no second copy of the whole is ever held.
namespace isobit::io {

/// Cuts `x` into views of at most `piece_bytes` each, in row-major order.
std::vector<Array> pieces_of(const Array& x);
void write_elements(const Array& x, OutputFile& file);

/// The memory of an array whose elements are yet to be read.
class BlankArray {
 public:
  BlankArray(Shape shape, DType dtype, bool is_big_endian, runtime::Device& device);

  /// Reads as many of the next elements as the file has.
  void append(InputFile& file);
  /// Call it once all the elements have been read.
  Array finish();

 private:
  Shape shape_;
  DType dtype_;
  bool is_big_endian_;
  runtime::Device* device_;
  int64_t bytes_;
  int64_t filled_ = 0;
  /// It is null if there are no elements.
  std::shared_ptr<runtime::Buffer> buffer_;
};

/// Throws OutOfMemoryError if the device could not hold so many bytes even with nothing else on it.
void require_capacity(const std::filesystem::path& path, double bytes, const runtime::Device& device);

}  // namespace isobit::io
