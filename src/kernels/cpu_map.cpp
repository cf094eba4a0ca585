#include <algorithm>

#include "kernels/body.h"
#include "kernels/tree.h"

namespace isobit::kernels {
namespace {

enum Parameter : std::uint8_t { piece_rows, piece_columns };

/// Each group takes some columns of some rows. A row is a run along the last axis.
void build_map(Body& body) {
  ir::Builder& builder = body.builder();
  const Schedule& schedule = body.schedule();
  const int last = schedule.rank - 1;
  const Value height = body.parameter(piece_rows);
  const Value width = body.parameter(piece_columns);
  const auto piece = divide(body.group(), divide_up(body.size(last), width));
  const Value top = piece.first * height;
  const Value left = piece.second * width;
  const Value right = min(left + width, body.size(last));

  builder.for_range(top, min(top + height, body.size(0, last)), 1, [&](Value row) {
    const std::vector<Value> outer = body.unravel({}, row, last);
    // Steps of several registers go with no guard, and leave the rest to single ones.
    const Value rest = schedule.unroll > 1 ? right - divide(right - left, schedule.lanes).second : left;
    if (schedule.unroll > 1) {
      builder.for_range(left, rest, schedule.lanes,
                        [&](Value column) { body.run({body.unravel(outer, column, last + 1)}); });
    }
    const int lanes = schedule.lanes / schedule.unroll;
    builder.for_range(rest, right, lanes,
                      [&](Value column) { body.run({body.unravel(outer, column, last + 1), right - column, lanes}); });
  });
}

constexpr int tile_rows = 64;
constexpr int tile_columns = 128;

/// A rectangle of the last two axes.
struct Tile {
  std::vector<Value> outer;
  Value top;
  Value left;
  Value height;
  Value width;

  Site site(Value row, Value column, Value count) const {
    Site site{outer, count};
    site.at.insert(site.at.end(), {top + row, left + column});
    return site;
  }
};

/// Copies the tile of a transposed operand into row-major scratch memory, a square of vectors at a time.
int stage_transposed(Body& body, const Term& term, const Tile& tile) {
  ir::Builder& builder = body.builder();
  const int lanes = body.schedule().lanes;
  int scratch = 0;
  builder.for_range(0, tile.width, lanes, [&](Value column) {
    builder.for_range(0, tile.height, lanes, [&](Value row) {
      std::vector<Value> square(lanes);
      for (int j = 0; j < lanes; ++j) {
        // Past the edge, load the last column again: it is cheaper than a guard, and nothing reads the copy.
        square[j] = body.load_along(term, tile.site(row, min(column + j, tile.width - 1), tile.height - row));
      }
      square = transpose(square);
      scratch = builder.declare({ir::Memory::Space::local, square[0].dtype(), tile_rows * tile_columns});
      for (int j = 0; j < lanes; ++j) builder.store({scratch, (row + j) * tile_columns + column}, square[j]);
    });
  });
  return scratch;
}

/// Each group takes one tile, so that every operand is read along its own contiguous axis.
void build_tiles(Body& body) {
  ir::Builder& builder = body.builder();
  const Schedule& schedule = body.schedule();
  const int last = schedule.rank - 1;
  const auto across = divide(body.group(), divide_up(body.size(last), tile_columns));
  const auto down = divide(across.first, divide_up(body.size(last - 1), tile_rows));
  const Value top = down.second * tile_rows;
  const Value left = across.second * tile_columns;
  const Tile tile{body.unravel({}, down.first, last - 1), top, left, min(body.size(last - 1) - top, tile_rows),
                  min(body.size(last) - left, tile_columns)};

  std::vector<std::pair<int, int>> staged;
  for (int id = 0; id < length(body.program()); ++id) {
    const Term& term = body.program()[id];
    if (term.has_port() && schedule.access[term.slot].step == Step::across) {
      staged.emplace_back(id, stage_transposed(body, term, tile));
    }
  }
  builder.for_range(0, tile.height, 1, [&](Value row) {
    builder.for_range(0, tile.width, schedule.lanes, [&](Value column) {
      const Site site = tile.site(row, column, tile.width - column);
      TermValues values = body.load(site);
      for (const auto& [id, scratch] : staged)
        values[id] = {builder.load({scratch, row * tile_columns + column}, schedule.lanes)};
      body.compute(values, site);
    });
  });
}

/// A polynomial is a chain of dependent instructions, and the processor needs several chains at once to stay busy.
/// Cheap programs wait for memory anyway, and very costly ones would only take longer to compile.
int registers_per_step(const Problem& problem, const Target& target) {
  const int instructions = cost(problem.program);
  if (instructions < 20 || instructions > 400 || problem.shape.back() < 512) return 1;
  return instructions > 150 || target.vector_bytes < 64 ? 2 : 4;
}

constexpr Strategy map{"map", build_map};
constexpr Strategy tiles{"tiles", build_tiles};

}  // namespace

Choice choose_cpu_map(const Problem& problem, const Target& target) {
  const int64_t columns = problem.shape.back();
  const int64_t width = std::min(columns, cpu_group_elements);
  const int64_t height = cpu_group_elements / width;
  const int unroll = registers_per_step(problem, target);
  const int lanes = columns == 1 ? 1 : register_lanes(problem.program, target) * unroll;
  return {.schedule = {.strategy = &map,
                       .axis = problem.rank() - 1,
                       .lanes = lanes,
                       .streaming = exceeds_caches(problem),
                       .unroll = unroll},
          .groups = ceil_div(problem.kept_size() / columns, height) * ceil_div(columns, width),
          .parameters = {height, width}};
}

Choice choose_cpu_tiles(const Problem& problem, const Target& target) {
  const int64_t columns = problem.shape.back();
  const int64_t rows = problem.shape[problem.rank() - 2];
  return {
      .schedule = {.strategy = &tiles,
                   .axis = problem.rank() - 1,
                   .lanes = std::min(register_lanes(problem.program, target), 16),
                   .tiled = true,
                   .streaming = exceeds_caches(problem)},
      .groups = problem.kept_size() / (rows * columns) * ceil_div(rows, tile_rows) * ceil_div(columns, tile_columns)};
}

}  // namespace isobit::kernels
