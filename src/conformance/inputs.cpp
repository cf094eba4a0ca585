#include <cmath>
#include <cstring>

#include "base/dtypes.h"
#include "base/noise.h"
#include "conformance/suite.h"
#include "isobit/creation.h"
#include "layout/view.h"

namespace isobit::conformance {
namespace {

/// The bits of real numbers, one in each word.
using Patterns = std::vector<uint64_t>;

constexpr int ordinary_count = 3001;

Patterns edge_values(DType dtype) {
  if (dtype == bool_) return {0, 1};
  const uint64_t width = bit_width(dtype);
  if (is_integer(dtype)) {
    const uint64_t lowest = lowest_bits(dtype);
    const uint64_t highest = highest_bits(dtype);
    return {0,     1,         2,         3,      7,          ~0ULL,   ~1ULL,       ~6ULL,
            width, width - 1, width + 1, lowest, lowest + 1, highest, highest - 1, 10};
  }
  const uint64_t infinity = infinity_bits(dtype);
  Patterns values{1,
                  uint64_t{1} << fraction_bits(dtype),
                  infinity - 1,
                  infinity,
                  infinity + 1,
                  nan_bits(dtype),
                  nan_bits(dtype) + 1};
  for (const double number : {0.0, 0.5, 0.9375, 1.0, 1.5, 3.0, 4.6875, 1000.0})
    values.push_back(encode_float(number, dtype));
  for (const uint64_t positive : Patterns(values)) values.push_back(positive | sign_bit(dtype));
  return values;
}

/// Floats are below 2^`scale` in size, and some are 2^16 times smaller.
uint64_t ordinary(Noise& noise, DType dtype, int scale) {
  const auto word = static_cast<int64_t>(noise.word());
  const int64_t shrunk = word >> noise.below(16);
  if (is_float(dtype)) return encode_float(std::ldexp(static_cast<double>(shrunk), scale - 63), dtype);
  return dtype == bool_ ? shrunk & 1 : shrunk >> (59 - scale);
}

Patterns varied_part(DType dtype, int number) {
  Noise noise(number);
  Patterns values;
  const Patterns edges = edge_values(dtype);
  for (const uint64_t row : edges) {
    for (const uint64_t column : edges) values.push_back(number % 2 == 0 ? column : row);
  }
  for (int i = 0; i < (is_half(dtype) ? 65536 : 1000); ++i)
    values.push_back(is_half(dtype)   ? i * (1 + 9998 * int64_t{number})
                     : dtype == bool_ ? noise.word() & 1
                                      : noise.word());
  for (int i = 0; i < ordinary_count; ++i) values.push_back(ordinary(noise, dtype, 8));
  return values;
}

/// `part(0)` gives the real parts, and `part(1)` any imaginary ones. They repeat until they fill the shape.
Array assemble(const Inputs& of, const Shape& shape, auto part) {
  const int size = itemsize(part_dtype(of.dtype));
  std::vector<std::byte> bytes(layout::element_count(shape) * itemsize(of.dtype));
  for (int which = 0; which < (is_complex(of.dtype) ? 2 : 1); ++which) {
    const Patterns patterns = part(which);
    for (std::size_t i = 0; i * itemsize(of.dtype) < bytes.size(); ++i)
      std::memcpy(&bytes[i * itemsize(of.dtype) + which * size], &patterns[i % patterns.size()], size);
  }
  return from_bytes(bytes, shape, of.dtype, of.device);
}

}  // namespace

int64_t Inputs::varied_size() const { return std::ssize(varied_part(part_dtype(dtype), 0)); }

Array Inputs::varied(int number) const {
  const auto part = [&](int which) { return varied_part(part_dtype(dtype), number + which); };
  if (!made.contains(number)) made.emplace(number, assemble(*this, {repeats * varied_size()}, part));
  return made.at(number);
}

Array Inputs::rows() const {
  constexpr int width = 22;
  constexpr int ordinary_rows = ordinary_count / width;
  return assemble(*this, {1 + ordinary_rows, width}, [&](int which) {
    Patterns values = varied_part(part_dtype(dtype), which);
    values.erase(values.begin() + width, values.end() - ordinary_rows * width);
    return values;
  });
}

Array Inputs::tame(const Shape& shape, int number) const {
  return assemble(*this, shape, [&](int which) {
    Noise noise(2 * number + which);
    Patterns values(layout::element_count(shape));
    for (uint64_t& value : values) value = ordinary(noise, part_dtype(dtype), 2);
    return values;
  });
}

Array Inputs::indices(const Shape& shape, int64_t bound, bool is_skewed) const {
  Noise noise(bound);
  std::vector<int64_t> values(layout::element_count(shape));
  for (int64_t& value : values) {
    value = static_cast<int64_t>(noise.word() % bound);
    if (is_skewed) value >>= noise.below(16);
  }
  return asarray(values, shape, device);
}

}  // namespace isobit::conformance
