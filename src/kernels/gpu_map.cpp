#include <algorithm>

#include "kernels/gpu.h"
#include "kernels/tree.h"

namespace isobit::kernels {
namespace {

/// Below this, a launch cannot fill a GPU even with a thread for each element.
constexpr int64_t least_for_vectors = 65536;

/// While a thread computes, it has no load in flight. So where there is much to compute for each load, and elements
/// enough to keep the GPU full, it starts with several.
int vectors_per_thread(const Problem& problem, int lanes) {
  constexpr int64_t least_elements = 1 << 22;
  constexpr int least_cost_per_load = 128;
  constexpr int most_cost = 1400;
  const int64_t loads = std::ranges::count_if(problem.program, [&](const Term& term) {
    return term.kind == Term::Kind::load && problem.ports[term.slot].strides.back() != 0;
  });
  const int vector_cost = cost(problem.program) * lanes;
  if (problem.kept_size() < least_elements || loads == 0 || vector_cost < least_cost_per_load * loads) return 1;
  return static_cast<int>(std::clamp<int64_t>(floor_pow2(most_cost / vector_cost), 1, lanes >= 8 ? 4 : 2));
}

/// Neighbouring threads take neighbouring vectors.
void build_map(Body& body) {
  const Schedule& schedule = body.schedule();
  const Value first = body.group() * (schedule.group_size * schedule.unroll) + body.thread();
  std::vector<Site> sites(schedule.unroll);
  for (int i = 0; i < schedule.unroll; ++i)
    sites[i] = site_of_vector(body, first + i * schedule.group_size, schedule.rank);
  run_together(body, sites);
}

/// How a group's threads cover a tile. A warp covers a patch of 8 by 4, so that it reads whole sectors both ways.
struct TileThreads {
  int columns;
  int rows;
  int patch_columns;

  explicit TileThreads(int group_size)
      : columns(1 << (floor_log2(group_size) + 1) / 2),
        rows(group_size / columns),
        patch_columns(std::min(columns, 8)) {}
};

/// Each thread takes a square of the last two axes, and transposes operands in its registers.
void build_tiles(Body& body) {
  const Schedule& schedule = body.schedule();
  const int lanes = schedule.lanes;
  const int last = schedule.rank - 1;
  const TileThreads threads(schedule.group_size);
  const auto [rest, in_patch] = divide(body.thread(), threads.patch_columns);
  const auto [patch, thread_row] = divide(rest, threads.rows);
  const auto [band, tile_column] = divide(body.group(), divide_up(body.size(last), threads.columns * lanes));
  const auto [matrix, tile_row] = divide(band, divide_up(body.size(last - 1), threads.rows * lanes));
  const Value top = (tile_row * threads.rows + thread_row) * lanes;
  const Value left = (tile_column * threads.columns + patch * threads.patch_columns + in_patch) * lanes;
  const Value height = body.size(last - 1) - top;
  const Value width = body.size(last) - left;
  const std::vector<Value> outer = body.unravel({}, matrix, last - 1);
  const auto site_at = [&](int row, int column, Value guard) {
    Site site{outer, guard};
    site.at.insert(site.at.end(), {top + row, left + column});
    return site;
  };

  std::vector<Site> rows(lanes);
  std::vector<TermValues> values(lanes);
  for (int j = 0; j < lanes; ++j) {
    rows[j] = site_at(j, 0, body.guard(height > (schedule.ragged ? j : 0), width));
    values[j] = body.load(rows[j]);
  }
  for (int id = 0; id < length(body.program()); ++id) {
    const Term& term = body.program()[id];
    if (!term.has_port() || schedule.access[term.slot].step != Step::across) continue;
    std::vector<Value> square(lanes);
    for (int j = 0; j < lanes; ++j) {
      square[j] = body.load_along(term, site_at(0, j, body.guard(width > (schedule.ragged ? j : 0), height)));
    }
    square = transpose(square);
    for (int j = 0; j < lanes; ++j) values[j][id] = {square[j]};
  }
  for (int j = 0; j < lanes; ++j) body.compute(values[j], rows[j]);
}

constexpr Strategy map{"map", build_map};
constexpr Strategy tiles{"tiles", build_tiles};

}  // namespace

Choice choose_gpu_map(const Problem& problem, const Target& target) {
  const int axis = problem.rank() - 1;
  Schedule schedule{.strategy = &map, .axis = axis, .group_size = usual_group_size(target)};
  if (problem.kept_size() >= least_for_vectors) {
    // A misaligned load still finds its sectors in the cache, but a misaligned store would write each in parts.
    const int lanes = access_lanes(problem.program, target);
    const bool stores_align = std::ranges::all_of(problem.program, [&](const Term& term) {
      return term.kind != Term::Kind::store || is_aligned(problem.ports[term.slot], axis, lanes);
    });
    schedule.lanes = stores_align ? lanes : 1;
    schedule.unroll = stores_align ? vectors_per_thread(problem, lanes) : loads_in_flight(problem.program, 1, 4);
    // Such threads are slow to finish, and smaller groups give their place up sooner.
    if (stores_align && schedule.unroll > 1) schedule.group_size = std::min(schedule.group_size, 128);
  }
  schedule.ragged = problem.shape[axis] % schedule.lanes != 0;
  return {schedule, ceil_div(problem.kept_pieces(schedule.lanes), int64_t{schedule.group_size} * schedule.unroll)};
}

Choice choose_gpu_tiles(const Problem& problem, const Target& target) {
  const int64_t columns = problem.shape.back();
  const int64_t rows = problem.shape[problem.rank() - 2];
  const int64_t lanes = std::min(access_lanes(problem.program, target), 4);
  const TileThreads threads(usual_group_size(target));
  return {.schedule = {.strategy = &tiles,
                       .axis = problem.rank() - 1,
                       .lanes = static_cast<int>(lanes),
                       .ragged = rows % lanes != 0 || columns % lanes != 0,
                       .tiled = true,
                       .group_size = usual_group_size(target)},
          .groups = problem.kept_size() / (rows * columns) * ceil_div(rows, threads.rows * lanes) *
                    ceil_div(columns, threads.columns * lanes)};
}

}  // namespace isobit::kernels
