#include "base/check.h"
#include "base/text.h"
#include "layout/placement.h"

namespace isobit::tile {
namespace {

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
