#include <algorithm>

#include "block/folds.h"
#include "block/scratch.h"
#include "fusion/body.h"

namespace isobit::fusion {
namespace {

/// A group takes consecutive elements. Steps of several registers go with no guard, and leave the rest to single ones.
struct CpuMap {
  static constexpr std::string_view name = "map";
  /// How many registers the schedule's lanes fill.
  int registers;
  ir::Argument elements_per_group;

  void build(Body& body) const {
    const Schedule& schedule = body.schedule();
    if (body.has_seams()) {
      return block::for_each_row(
          body.sizes(), body.index(elements_per_group),
          [&](const std::vector<Value>& outer, Value left, Value right) { walk_seams(body, outer, left, right); });
    }
    const bool looks_ahead = schedule.streaming && schedule.rank > 1 && gathers(body.terms());
    const auto visit = [&](const Site& site) {
      if (looks_ahead) {
        // The processor cannot guess which rows come next.
        constexpr int rows_ahead = 8;
        const int axis = schedule.rank - 2;
        Site ahead = site;
        ahead.at[axis] = min(site.at[axis] + rows_ahead, body.size(axis) - 1);
        body.prefetch_gathered(ahead);
      }
      body.run(site);
    };
    block::for_each_vector(body.sizes(), body.index(elements_per_group), registers > 1 ? schedule.lanes : 0,
                           schedule.lanes / registers, visit);
  }

  /// Steps between seams go with no guard. The step that has a seam or the end goes a register at a time.
  void walk_seams(Body& body, const std::vector<Value>& outer, Value left, Value right) const {
    ir::Builder& builder = body.builder();
    const int lanes = body.schedule().lanes;
    const auto indices = [&](Value at) { return body.unravel(outer, at, body.schedule().rank); };
    const ir::Variable next(left);
    builder.while_loop([&] { return next.get() < right; },
                       [&] {
                         const Value start = next.get();
                         body.up_to_seam({indices(start)}, [&](Value room) {
                           next.set(start + (min(room, right - start) & -lanes));
                           builder.for_range(start, next.get(), lanes, [&](Value at) { body.run({indices(at)}); });
                         });
                         const Value seam = next.get();
                         builder.for_range(seam, min(seam + lanes, right), lanes / registers,
                                           [&](Value at) { body.run({indices(at), right - at, lanes / registers}); });
                         next.set(seam + lanes);
                       });
  }
};

constexpr int tile_rows = 64;
constexpr int tile_columns = 128;

/// A rectangle of the last two axes.
struct Window {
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
block::Scratch stage_transposed(Body& body, const Term& term, const Window& window) {
  ir::Builder& builder = body.builder();
  const int lanes = body.schedule().lanes;
  const block::Scratch scratch({builder.constant({block::stored_dtype(term.dtype)}, 0)}, tile_rows * tile_columns);
  builder.for_range(0, window.width, lanes, [&](Value column) {
    builder.for_range(0, window.height, lanes, [&](Value row) {
      std::vector<Value> square(lanes);
      for (int j = 0; j < lanes; ++j) {
        // Past the edge, load the last column again: it is cheaper than a guard, and nothing reads the copy.
        square[j] = body.load_along(term, window.site(row, min(column + j, window.width - 1), window.height - row));
      }
      square = block::transpose(square);
      for (int j = 0; j < lanes; ++j) scratch.store((row + j) * tile_columns + column, {square[j]});
    });
  });
  return scratch;
}

/// Each group takes one tile, so that every operand is read along its own contiguous axis.
struct CpuTiledMap {
  static constexpr std::string_view name = "tiles";

  static void build(Body& body) {
    ir::Builder& builder = body.builder();
    const Schedule& schedule = body.schedule();
    const int last = schedule.rank - 1;
    const auto across = divide(body.group(), divide_up(body.size(last), tile_columns));
    const auto down = divide(across.first, divide_up(body.size(last - 1), tile_rows));
    const Value top = down.second * tile_rows;
    const Value left = across.second * tile_columns;
    const Window window{body.unravel({}, down.first, last - 1), top, left, min(body.size(last - 1) - top, tile_rows),
                        min(body.size(last) - left, tile_columns)};

    std::vector<std::pair<int, block::Scratch>> staged;
    for (int id = 0; id < length(body.terms()); ++id) {
      const Term& term = body.terms()[id];
      if (term.has_port() && schedule.access[term.slot].step == LaneStep::across) {
        staged.emplace_back(id, stage_transposed(body, term, window));
      }
    }
    builder.for_range(0, window.height, 1, [&](Value row) {
      builder.for_range(0, window.width, schedule.lanes, [&](Value column) {
        const Site site = window.site(row, column, window.width - column);
        TermValues values;
        body.load(values, site);
        for (const auto& [id, scratch] : staged)
          values[id] = {scratch.load(row * tile_columns + column, schedule.lanes)[0]};
        body.leaves(values, site);
      });
    });
  }
};

/// A polynomial is a chain of dependent instructions, and the processor needs several chains at once to stay busy.
/// Cheap terms wait for memory anyway, and very costly ones would only take longer to compile.
int registers_per_step(const Problem& problem, const Target& target) {
  const int instructions = cost(problem.terms);
  if (instructions < 20 || instructions > 400 || problem.shape.back() < 512) return 1;
  return instructions > 150 || target.vector_bytes < 64 ? 2 : 4;
}

bool is_quicker_without_vectors(const Problem& problem) {
  // An access of part of a vector, and a vector that lies across a seam, cost about as much as this many instructions
  // on single elements.
  constexpr int partial_vector_cost = 20;
  constexpr int seam_cost = 160;
  const int64_t columns = problem.shape.back();
  if (has_seams_along(problem, problem.rank() - 1)) return columns < 16 && columns * cost(problem.terms) <= seam_cost;
  return columns == 1 || (columns <= 4 && columns * cost(problem.terms) <= partial_vector_cost);
}

}  // namespace

Choice choose_cpu_map(const Problem& problem, const Target& target) {
  const int64_t columns = problem.shape.back();
  const int64_t elements = cpu_group_elements_of(problem.terms);
  // Whole rows leave the fewest vectors cut short.
  const int64_t chunk = elements - (columns < elements ? elements % columns : 0);
  const int registers = registers_per_step(problem, target);
  const int lanes = is_quicker_without_vectors(problem) ? 1 : register_lanes(problem.along_rows(), target) * registers;
  Choice choice{.schedule = {.axis = problem.rank() - 1, .lanes = lanes, .streaming = exceeds_caches(problem)},
                .groups = ceil_div(problem.kept_size(), chunk)};
  choice.strategy = CpuMap{.registers = registers, .elements_per_group = choice.launch.pass(chunk)};
  return choice;
}

Choice choose_cpu_tiles(const Problem& problem, const Target& target) {
  const int64_t columns = problem.shape.back();
  const int64_t rows = problem.shape[problem.rank() - 2];
  return {
      .schedule = {.axis = problem.rank() - 1,
                   .lanes = std::min(register_lanes(problem.terms, target), 16),
                   .tiled = true,
                   .streaming = exceeds_caches(problem)},
      .groups = problem.kept_size() / (rows * columns) * ceil_div(rows, tile_rows) * ceil_div(columns, tile_columns),
      .strategy = CpuTiledMap{}};
}

}  // namespace isobit::fusion
