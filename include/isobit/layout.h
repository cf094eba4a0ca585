#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "isobit/shape.h"

namespace isobit::tile {

/// A linear map over GF(2). Each bit of each input has a vector of coordinates, and the map gives the XOR of the
/// vectors whose bits are set. A tile's layout has three inputs: the register, the lane and the warp.
class Layout {
 public:
  /// One vector for each bit of an input, from the lowest.
  using Vectors = std::vector<Shape>;

  /// The sizes are powers of two, and every vector lies inside them.
  Layout(Shape shape, std::vector<Vectors> inputs);

  const Shape& shape() const { return shape_; }
  const std::vector<Vectors>& inputs() const { return inputs_; }
  /// How many values each input takes.
  Shape input_shape() const;

  /// `layout({reg, lane, warp})` is the coordinate that this place holds.
  Shape operator()(const Shape& place) const;

  bool operator==(const Layout&) const = default;

 private:
  Shape shape_;
  std::vector<Vectors> inputs_;
};

/// The map that applies `inner` and then `outer`.
Layout compose(const Layout& outer, const Layout& inner);
/// The map from a coordinate to the first place that holds it. Every coordinate must be held.
Layout invert(const Layout& layout);

/// Each axis gives its bits to registers, lanes and warps, and what remains to registers again. Axes take turns in
/// `order`, by default from the last.
Layout blocked(const Shape& shape, const Shape& size_per_thread, const Shape& threads_per_warp, const Shape& warps,
               const std::optional<Axes>& order = {});
/// The layout of the results of NVIDIA's 16 × 8 matrix instructions, in warps of 32.
Layout mma(const Shape& shape, const Shape& warps);
/// The layout of the results of AMD's 32 × 32 or 16 × 16 matrix instructions, in warps of 64.
Layout mfma(const Shape& shape, const Shape& warps, std::int64_t size = 32);

/// Lists the vectors on one line.
std::string to_string(const Layout& layout);
/// Draws the thread and the register that first hold each element, for up to 64 rows and columns.
std::string picture(const Layout& layout);
std::string svg(const Layout& layout);

struct TileMapOptions {
  /// If set, a warp's loads lie side by side. Otherwise the warps lie side by side within each load.
  bool warp_major = false;
  /// By default gcd(N, 16 / itemsize).
  std::optional<std::int64_t> vec{};
  /// By default, whether the loads cover the row exactly.
  std::optional<bool> exact{};
  std::int64_t warp_size = 32;
};

/// Which thread loads which columns of a row of `n` elements.
struct TileMap {
  /// `threads_per_row` is 1, or a power of two of whole warps.
  TileMap(std::int64_t n, std::int64_t itemsize, std::int64_t threads_per_row, std::int64_t loads,
          const TileMapOptions& options = {});

  /// The first column of one load.
  std::int64_t col_base(std::int64_t lane, std::int64_t warp, std::int64_t load) const;
  /// The layout of the vec · loads · threads_per_row columns. `loads` must be a power of two.
  Layout layout() const;

  std::int64_t lanes;
  std::int64_t warps;
  std::int64_t loads;
  /// Elements in one load.
  std::int64_t vec;
  /// The steps in columns for the lane, the warp and the load.
  Strides strides;
  /// Whether no load needs a bounds mask.
  bool exact;
  /// Whether every row starts at a multiple of `vec`.
  bool wide_ok;
  /// The alignment of each load, in bytes.
  std::int64_t alignment;
};

}  // namespace isobit::tile
