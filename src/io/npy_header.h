#pragma once

#include <string>

#include "base/files.h"
#include "isobit/dtype.h"
#include "isobit/error.h"
#include "isobit/shape.h"

namespace isobit::io {

struct NpyHeader {
  DType dtype = float32;
  Shape shape{};
  bool is_big_endian = false;
  bool is_fortran_order = false;

  /// The size of all the elements.
  int64_t bytes() const;
};

// After these two errors, an archive's other members can still be read.
struct NotNpy : ValueError {
  using ValueError::ValueError;
};
struct UnknownDType : ValueError {
  using ValueError::ValueError;
};

/// Reads up to the first element. A ValueError gives the cause, without naming the file.
NpyHeader read_npy_header(InputFile& file);

/// The bytes before the first element of a little-endian, row-major array.
std::string npy_header(DType dtype, const Shape& shape);

}  // namespace isobit::io
