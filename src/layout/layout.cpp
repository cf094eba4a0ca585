#include <numeric>
#include <utility>

#include "base/check.h"
#include "base/text.h"
#include "layout/placement.h"

// Defines what isobit/layout.h declares.
namespace isobit::tile {
namespace {

bool lies_in(const Shape& coordinate, const Shape& shape) {
  return std::ranges::equal(coordinate, shape, [](int64_t index, int64_t size) { return index >= 0 && index < size; });
}

void check_counts(std::string_view op, std::string_view what, const Shape& counts, const Shape& shape) {
  require(counts.size() == shape.size(), "{}: {} is {}, but needs one count for each axis of {}", op, what, counts,
          shape);
  layout::check_powers_of_two(op, what, counts);
}

layout::Dealer matrix_dealer(std::string_view op, const Shape& shape, const Shape& warps) {
  require(shape.size() == 2, "{}: lays out a matrix, and the shape {} has not two axes", op, shape);
  layout::check_powers_of_two(op, "the shape", shape);
  check_counts(op, "warps", warps, shape);
  return layout::Dealer(shape);
}

Layout tiled_by_warps(layout::Dealer& dealer, const Shape& warps, int warp_size) {
  return to_layout(dealer.threads(1, warps[1]).threads(0, warps[0]).finish(), warp_size);
}

constexpr int64_t most_shown = 64;

struct Cell {
  std::string label;
  /// It is -1 if no thread holds the element.
  int64_t thread;
};

/// All axes but the last count as rows.
std::vector<std::vector<Cell>> cells_of(const Layout& layout) {
  const layout::Placement placement = layout::to_placement(layout);
  const layout::Span places(layout::joined(placement.registers, placement.threads));
  const int64_t columns = placement.shape.empty() ? 1 : placement.shape.back();
  std::vector<std::vector<Cell>> rows(std::min(layout::element_count(placement.shape) / columns, most_shown));
  for (int row = 0; row < length(rows); ++row) {
    for (int64_t column = 0; column < std::min(columns, most_shown); ++column) {
      const auto place = places.solve(static_cast<layout::Vector>(row * columns + column));
      const int64_t thread = place ? static_cast<int64_t>(*place) / placement.register_count() : -1;
      rows[row].push_back({place ? fmt::format("t{}:{}", thread, *place % placement.register_count()) : "-", thread});
    }
  }
  return rows;
}

std::size_t widest_label(const std::vector<std::vector<Cell>>& rows) {
  std::size_t width = 0;
  for (const std::vector<Cell>& row : rows) {
    for (const Cell& cell : row) width = std::max(width, cell.label.size());
  }
  return width;
}

}  // namespace

Layout::Layout(Shape shape, std::vector<Vectors> inputs) : shape_(std::move(shape)), inputs_(std::move(inputs)) {
  layout::check_powers_of_two("Layout", "the shape", shape_);
  std::size_t bits = 0;
  for (const Vectors& input : inputs_) {
    bits += input.size();
    for (const Shape& vector : input) {
      require(lies_in(vector, shape_), "Layout: the vector {} is no coordinate in the shape {}", vector, shape_);
    }
  }
  require(bits <= 30, "Layout: {} vectors are past the limit of 30", bits);
}

Shape Layout::input_shape() const {
  Shape sizes;
  for (const Vectors& input : inputs_) sizes.push_back(int64_t{1} << input.size());
  return sizes;
}

Shape Layout::operator()(const Shape& place) const {
  require<IndexError>(lies_in(place, input_shape()), "Layout: {} is no place among inputs of sizes {}", place,
                      input_shape());
  layout::Vector position = 0;
  for (int input = 0; input < length(inputs_); ++input) {
    for (int bit = 0; bit < length(inputs_[input]); ++bit) {
      if ((place[input] >> bit & 1) != 0) position ^= layout::pack(shape_, inputs_[input][bit]);
    }
  }
  return layout::unravel(position, shape_);
}

Layout compose(const Layout& outer, const Layout& inner) {
  require(inner.shape() == outer.input_shape(), "compose: the inner map gives {}, but the outer takes {}; swap them?",
          inner.shape(), outer.input_shape());
  std::vector<Layout::Vectors> inputs = inner.inputs();
  for (Layout::Vectors& input : inputs) {
    for (Shape& vector : input) vector = outer(vector);
  }
  return {outer.shape(), std::move(inputs)};
}

Layout invert(const Layout& layout) {
  const Shape& shape = layout.shape();
  layout::Span span;
  for (const Layout::Vectors& input : layout.inputs()) {
    for (const Shape& vector : input) span.add(layout::pack(shape, vector));
  }
  std::vector<Layout::Vectors> inputs(shape.size());
  for (int axis = 0; axis < length(shape); ++axis) {
    for (int bit = 0; bit < floor_log2(shape[axis]); ++bit) {
      const layout::Vector position = 1U << (layout::first_bit(shape, axis) + bit);
      std::optional<uint64_t> picks = span.solve(position);
      require(picks.has_value(), "invert: no place holds {}; add a vector that reaches it",
              layout::unravel(position, shape));
      Shape& place = inputs[axis].emplace_back();
      for (const int64_t size : layout.input_shape()) {
        place.push_back(static_cast<int64_t>(*picks % size));
        *picks /= size;
      }
    }
  }
  return {layout.input_shape(), std::move(inputs)};
}

Layout blocked(const Shape& shape, const Shape& size_per_thread, const Shape& threads_per_warp, const Shape& warps,
               const std::optional<Axes>& order) {
  layout::check_powers_of_two("blocked", "the shape", shape);
  check_counts("blocked", "size_per_thread", size_per_thread, shape);
  check_counts("blocked", "threads_per_warp", threads_per_warp, shape);
  check_counts("blocked", "warps", warps, shape);
  const int64_t warp_size = layout::element_count(threads_per_warp);
  require(warp_size == 32 || warp_size == 64, "blocked: threads_per_warp {} makes a warp of {}; make one of 32 or 64",
          threads_per_warp, warp_size);
  Axes backward = layout::axes_in_order(length(shape));
  std::ranges::reverse(backward);
  const Axes turns = order.value_or(backward);
  require(std::ranges::is_permutation(turns, backward), "blocked: the order {} must list each axis of {} once", turns,
          shape);

  layout::Dealer dealer(shape);
  for (const int64_t axis : turns) dealer.registers(axis, size_per_thread[axis]);
  for (const int64_t axis : turns) dealer.threads(axis, threads_per_warp[axis]);
  for (const int64_t axis : turns) dealer.threads(axis, warps[axis]);
  for (const int64_t axis : turns) dealer.registers(axis, dealer.left(axis));
  return to_layout(dealer.finish(), static_cast<int>(warp_size));
}

Layout mma(const Shape& shape, const Shape& warps) {
  layout::Dealer dealer = matrix_dealer("mma", shape, warps);
  return tiled_by_warps(dealer.registers(1, 2).threads(1, 4).threads(0, 8).registers(0, 2), warps, 32);
}

Layout mfma(const Shape& shape, const Shape& warps, int64_t size) {
  require(size == 16 || size == 32, "mfma: the size of an instruction is 16 or 32, not {}", size);
  layout::Dealer dealer = matrix_dealer("mfma", shape, warps);
  dealer.threads(1, size).registers(0, 4).threads(0, 64 / size).registers(0, size * size / 256);
  return tiled_by_warps(dealer, warps, 64);
}

TileMap::TileMap(int64_t n, int64_t itemsize, int64_t threads_per_row, int64_t loads_per_thread,
                 const TileMapOptions& options)
    : lanes(std::min(threads_per_row, options.warp_size)), loads(loads_per_thread) {
  const auto is_power_up_to = [](int64_t count, int64_t most) {
    return count > 0 && count <= most && count == floor_pow2(count);
  };
  require(n > 0 && loads > 0 && loads <= 65536, "TileMap: needs N above 0 and 1 to 65,536 loads, not {} and {}", n,
          loads);
  require(is_power_up_to(itemsize, 16), "TileMap: an item has 1, 2, 4, 8 or 16 bytes, not {}", itemsize);
  require(is_power_up_to(options.warp_size, 64), "TileMap: a warp is a power of two up to 64, not {}",
          options.warp_size);
  require(threads_per_row == 1 || (is_power_up_to(threads_per_row, 1024) && threads_per_row >= options.warp_size),
          "TileMap: threads_per_row is 1, or a power of two of whole warps of {} up to 1,024 threads, not {}",
          options.warp_size, threads_per_row);
  vec = options.vec.value_or(std::gcd(n, 16 / itemsize));
  require(is_power_up_to(vec, 64), "TileMap: vec is a power of two up to 64, not {}", vec);

  warps = threads_per_row / lanes;
  const int64_t per_warp = lanes * vec;
  strides = options.warp_major ? Strides{vec, per_warp * loads, per_warp} : Strides{vec, per_warp, per_warp * warps};
  const int64_t covered = vec * loads * threads_per_row;
  exact = options.exact.value_or(covered == n);
  require(!exact || covered == n, "TileMap: the loads cover {} columns of {}, so they are not exact; leave exact out",
          covered, n);
  wide_ok = n % vec == 0;
  alignment = wide_ok ? vec * itemsize : itemsize;
}

int64_t TileMap::col_base(int64_t lane, int64_t warp, int64_t load) const {
  require<IndexError>(lane >= 0 && lane < lanes && warp >= 0 && warp < warps && load >= 0 && load < loads,
                      "col_base: lane {}, warp {} and load {} do not lie below {}, {} and {}", lane, warp, load, lanes,
                      warps, loads);
  return lane * strides[0] + warp * strides[1] + load * strides[2];
}

Layout TileMap::layout() const {
  layout::check_powers_of_two("TileMap.layout", "(vec, lanes, warps, loads)", {vec, lanes, warps, loads});
  return to_layout(layout::Dealer({vec * lanes * warps * loads}).row(0, *this).finish(), static_cast<int>(lanes));
}

std::string to_string(const Layout& layout) {
  const auto list = [](const Layout::Vectors& vectors) {
    return fmt::format("[{}]", join(vectors, ", ", [](const Shape& vector) { return isobit::to_string(vector); }));
  };
  return fmt::format("Layout({}, [{}])", layout.shape(), join(layout.inputs(), ", ", list));
}

std::string picture(const Layout& layout) {
  const auto rows = cells_of(layout);
  const std::size_t width = widest_label(rows);
  std::string text = join(rows, "\n", [&](const std::vector<Cell>& row) {
    return join(row, " ", [&](const Cell& cell) { return fmt::format("{:>{}}", cell.label, width); });
  });
  if (length(rows) * length(rows[0]) == layout::element_count(layout.shape())) return text;
  return fmt::format("{}\n(the first {} rows and {} columns of {})", text, rows.size(), rows[0].size(), layout.shape());
}

std::string svg(const Layout& layout) {
  constexpr int height = 16;
  const auto rows = cells_of(layout);
  const int width = 6 * static_cast<int>(widest_label(rows)) + 6;
  const int64_t lanes = layout.input_shape()[1];
  std::string text = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="monospace" font-size="10">)",
      width * length(rows[0]), height * length(rows));
  for (int row = 0; row < length(rows); ++row) {
    for (int column = 0; column < length(rows[row]); ++column) {
      // Each warp has a hue, and each lane a shade.
      const auto& [label, thread] = rows[row][column];
      const std::string colour =
          thread < 0 ? "white"
                     : fmt::format("hsl({},70%,{}%)", thread / lanes * 137 % 360, 90 - thread % lanes * 11 % 32);
      text += fmt::format(
          R"(<rect x="{}" y="{}" width="{}" height="{}" fill="{}" stroke="white"/><text x="{}" y="{}">{}</text>)",
          column * width, row * height, width, height, colour, column * width + 3, row * height + 12, label);
    }
  }
  return text + "</svg>";
}

}  // namespace isobit::tile
