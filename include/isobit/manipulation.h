#pragma once

#include <optional>
#include <vector>

#include "isobit/array.h"

namespace isobit {

// These give views. None computes or copies anything, except a reshape that no strides can express.

/// One size may be -1. With `copy` false, a reshape that needs a copy is a ValueError; with true, the result is
/// row-major in a buffer of its own.
Array reshape(const Array& x, const Shape& shape, std::optional<bool> copy = {});
Array permute_dims(const Array& x, const Axes& axes);
/// Swaps the last two axes.
Array matrix_transpose(const Array& x);
/// Reverses the axes.
Array transpose(const Array& x);
/// Puts each of the axes `from` at its place in `to`. The others keep their order.
Array moveaxis(const Array& x, const Axes& from, const Axes& to);
Shape broadcast_shapes(const std::vector<Shape>& shapes);
Array broadcast_to(const Array& x, const Shape& shape);
std::vector<Array> broadcast_arrays(const std::vector<Array>& arrays);
/// Inserts axes of size 1 at these places in the result.
Array expand_dims(const Array& x, const Axes& axes);
/// Removes these axes, which must have size 1.
Array squeeze(const Array& x, const Axes& axes);
/// Reverses these axes, or all.
Array flip(const Array& x, const std::optional<Axes>& axes = {});
/// The slices along an axis.
std::vector<Array> unstack(const Array& x, std::int64_t axis = 0);

enum class Indexing : std::uint8_t { xy, ij };
/// Each vector, broadcast along the others' axes. With `xy`, the first two axes change places.
std::vector<Array> meshgrid(const std::vector<Array>& vectors, Indexing indexing = Indexing::xy);

// These rearrange the elements, which keep their bits. With no axis, an array is flattened first.

/// The dtypes promote.
Array concat(const std::vector<Array>& arrays, std::optional<std::int64_t> axis = 0);
/// Joins arrays of one shape along a new axis.
Array stack(const std::vector<Array>& arrays, std::int64_t axis = 0);
/// Shifts the elements, and wraps those that fall off the end round to the start. One shift serves every axis.
Array roll(const Array& x, const Shape& shifts, const std::optional<Axes>& axes = {});

/// What `pad` puts around an axis that holds a b c d.
enum class Padding : std::uint8_t {
  constant,   // 0 0 | a b c d | 0 0, or other values
  edge,       // a a | a b c d | d d
  reflect,    // c b | a b c d | c b
  symmetric,  // b a | a b c d | d c
  wrap,       // c d | a b c d | a b
};
/// How many elements go on each side of an axis. There may be more than the axis has.
struct Margins {
  std::int64_t before;
  std::int64_t after;
};
/// Each is a number, or an array of shape ().
struct MarginValues {
  Operand before;
  /// If there is none, `before` serves both sides.
  std::optional<Operand> after{};
};
/// Each list has an entry for each axis, or one for all. With no values, a constant is 0. Later axes fill the corners.
Array pad(const Array& x, const std::vector<Margins>& widths, Padding mode = Padding::constant,
          const std::vector<MarginValues>& values = {});
inline Array pad(const Array& x, std::int64_t width, Padding mode = Padding::constant,
                 const std::vector<MarginValues>& values = {}) {
  return pad(x, {{width, width}}, mode, values);
}

/// Repeats each element. With an array of counts, it waits for their sum.
Array repeat(const Array& x, std::int64_t times, std::optional<std::int64_t> axis = {});
Array repeat(const Array& x, const Array& times, std::optional<std::int64_t> axis = {});
/// Repeats the whole array along each of its last axes. It is NumPy's `tile`, which here is a namespace's name.
Array tiled(const Array& x, const Shape& repetitions);
/// These zero the elements above, or below, the k-th diagonal of the last two axes.
Array tril(const Array& x, std::int64_t k = 0);
Array triu(const Array& x, std::int64_t k = 0);

struct DiffOptions {
  std::int64_t axis = -1;
  std::int64_t n = 1;
  std::optional<Array> prepend{};
  std::optional<Array> append{};
};
/// x[i + 1] - x[i] along an axis, taken `n` times. For bool, whether they differ.
Array diff(const Array& x, const DiffOptions& options = {});

}  // namespace isobit
