#pragma once

#include "isobit/lang.h"
#include "isobit/layout.h"
#include "isobit/ordering.h"

// Tiles: small arrays that one program of a grid works on as a whole. Their sizes are powers of two, known when the
// kernel is recorded. The elementwise functions take them, and broadcast. docs/tiles.md has the rules.
namespace isobit::tile {

using lang::Value;
using MaybeLayout = std::optional<Layout>;

/// The threads that run each program on a GPU. They never change a result.
struct Threads {
  int warps = 4;
  int warp_size = 32;
};

/// A parallel loop whose body may use tiles.
void programs(const std::vector<lang::Range>& ranges, Threads threads,
              const std::function<void(const lang::Indices&)>& body);

Layout layout_of(const Value& tile);

/// 0, 1, ... as int64.
Value arange(std::int64_t size);
Value full(const Shape& shape, const Value& value, DType dtype, const MaybeLayout& layout = {});
inline Value zeros(const Shape& shape, DType dtype, const MaybeLayout& layout = {}) {
  return full(shape, 0, dtype, layout);
}

struct Access {
  /// Elements where it is false are left out.
  std::optional<Value> mask{};
  /// So are those outside the array, which are otherwise an IndexError.
  bool clip = false;
  /// For a load: what is left out reads as this, or as 0.
  std::optional<Value> fill{};
  MaybeLayout layout{};
};

/// There is an offset for each axis of the array, and the tile spans the last ones.
Value load(const lang::Buffer& array, const lang::Indices& offsets, const Shape& shape, const Access& access = {});
void store(const lang::Buffer& array, const lang::Indices& offsets, const Value& tile, const Access& access = {});

/// These take an index for each axis of the array. The indices broadcast, and at least one is a tile. `x(rows,
/// columns)` is the same with no `Access`.
Value gather(const lang::Buffer& array, const lang::Indices& indices, const Access& access = {});
/// The values are cast and broadcast. Where indices repeat, the last in row-major order wins.
void scatter(const lang::Buffer& array, const lang::Indices& indices, const Value& values, const Access& access = {});
/// Adds one value at a time, in row-major order. 16-bit floats add up in float32, and round once after the loop.
void scatter_add(const lang::Buffer& array, const lang::Indices& indices, const Value& values,
                 const Access& access = {});

/// Keeps the row-major order. One size may be -1.
Value reshape(const Value& tile, const Shape& shape);
/// Along `axis`, each place takes the element that `indices` names there. The other axes broadcast.
Value take_along_axis(const Value& tile, const Value& indices, std::int64_t axis = -1);
Value broadcast_to(const Value& tile, const Shape& shape);
Value expand_dims(const Value& tile, std::int64_t axis);
Value permute_dims(const Value& tile, const Axes& axes);
/// Reverses the axes.
Value transpose(const Value& tile);

/// In the tree order, with the dtypes of the array functions. With no axis, over all elements.
Value sum(const Value& tile, std::optional<std::int64_t> axis = {}, bool keepdims = false);
Value max(const Value& tile, std::optional<std::int64_t> axis = {}, bool keepdims = false);
Value min(const Value& tile, std::optional<std::int64_t> axis = {}, bool keepdims = false);
/// The row-major position of the first NaN, or else of the first extreme, as int64.
Value argmax(const Value& tile, std::optional<std::int64_t> axis = {}, bool keepdims = false);
Value argmin(const Value& tile, std::optional<std::int64_t> axis = {}, bool keepdims = false);

/// These have the bits of the array functions. A tile of more than one axis needs `axis`.
Value cumulative_sum(const Value& tile, std::optional<std::int64_t> axis = {});
Value cumulative_prod(const Value& tile, std::optional<std::int64_t> axis = {});
Value cumulative_max(const Value& tile, std::optional<std::int64_t> axis = {});
Value cumulative_min(const Value& tile, std::optional<std::int64_t> axis = {});

/// The matrix product, with the bits of `matmul` in that ordering.
Value dot(const Value& a, const Value& b, Ordering ordering = Ordering::tree);
/// Continues one chain over K from `sums`, which has the dtype that the operands compute in.
Value dot(const Value& a, const Value& b, const Value& sums, Ordering ordering = Ordering::tree);

Value convert_layout(const Value& tile, const Layout& layout);
/// Picks registers and moves no data. Refuses, on every device, a slice for which that cannot be done.
Value extract_slice(const Value& tile, const Shape& offsets, const Shape& shape, const MaybeLayout& layout = {});
/// Its inverse: a power of two of tiles, alike in shape, dtype and layout, side by side.
Value concat(const std::vector<Value>& tiles, std::int64_t axis);

}  // namespace isobit::tile
