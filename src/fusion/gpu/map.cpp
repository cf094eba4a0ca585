#include <algorithm>

#include "fusion/gpu/loads.h"

namespace isobit::fusion {
namespace {

/// While a thread computes, it has no load in flight. So where there is much to compute for each load, and elements
/// enough to keep the GPU full, it starts with several.
int vectors_per_thread(const Problem& problem, int lanes, const Target& target) {
  const int64_t least_elements = target.to_fill(32768);
  constexpr int least_cost_per_load = 128;
  constexpr int most_cost = 1400;
  const int64_t loads = std::ranges::count_if(problem.terms, [&](const Term& term) {
    return term.kind == Term::Kind::load && problem.ports[term.slot].strides.back() != 0;
  });
  // A gather waits twice, for its index and then for its element.
  if (gathers(problem.terms) && problem.kept_size() >= least_elements) return loads_in_flight(problem.terms, lanes, 2);
  const int vector_cost = cost(problem.terms) * lanes;
  if (problem.kept_size() < least_elements || loads == 0 || vector_cost < least_cost_per_load * loads) return 1;
  return static_cast<int>(std::clamp<int64_t>(floor_pow2(most_cost / vector_cost), 1, lanes >= 8 ? 4 : 2));
}

struct GpuMap {
  static constexpr std::string_view name = "map";
  /// How many vectors a thread takes.
  int vectors;

  void build(Body& body) const {
    const Schedule& schedule = body.schedule();
    std::vector<Site> sites;
    for (const Value item : block::thread_iterations(body.builder(), vectors, schedule.index_dtype)) {
      const Value first = item * schedule.lanes;
      sites.push_back(schedule.wraps ? Site{body.unravel({}, first, schedule.rank),
                                            body.guard({}, body.size(0, schedule.rank) - first)}
                                     : site_of_vector(body, item, schedule.rank));
    }
    run_together(body, sites);
  }
};

/// The rows of a tile of single elements, and the neighbouring threads that make one access to it.
constexpr int scalar_tile_side = 32;

/// Misaligned rows start and end inside a sector, which a wider tile does less often.
int scalar_tile_columns(int group_size) { return std::max(group_size / 4, scalar_tile_side); }

/// A tile of the last two axes, for accesses along `axis`. With vectors, each thread has a square, and a warp covers a
/// patch of 4 by 8 squares, so that it reads whole sectors both ways. Without, neighbouring threads run along the axis.
block::Placement tile_along(const Schedule& schedule, int axis) {
  const int64_t lanes = schedule.lanes;
  if (lanes == 1) {
    layout::Dealer dealer({scalar_tile_side, scalar_tile_columns(schedule.group_size)});
    return dealer.threads(axis, scalar_tile_side).threads(1 - axis, schedule.group_size / scalar_tile_side).finish();
  }
  const int64_t columns = int64_t{1} << (floor_log2(schedule.group_size) + 1) / 2;
  const int64_t rows = schedule.group_size / columns;
  layout::Dealer dealer({rows * lanes, columns * lanes});
  dealer.registers(axis, lanes).registers(1 - axis, lanes).threads(1, std::min<int64_t>(columns, 8)).threads(0, rows);
  return dealer.threads(1, dealer.left(1)).finish();
}

/// Those of a thread's vectors in its group's tile.
std::vector<Site> sites_along(Body& body, const block::Group& group, int axis) {
  const Schedule& schedule = body.schedule();
  const block::Placement placement = tile_along(schedule, axis);
  const int last = schedule.rank - 1;
  const auto [band, tile_column] = divide(body.group(), divide_up(body.size(last), placement.shape[1]));
  const auto [matrix, tile_row] = divide(band, divide_up(body.size(last - 1), placement.shape[0]));
  const Value top = tile_row * placement.shape[0] + group.indices(placement, 0, schedule.index_dtype)[0];
  const Value left = tile_column * placement.shape[1] + group.indices(placement, 1, schedule.index_dtype)[0];
  const std::array room{body.size(last - 1) - top, body.size(last) - left};

  std::vector<Site> sites;
  for (int first = 0; first < placement.register_count(); first += schedule.lanes) {
    const Shape step = layout::unravel(layout::combination(placement.registers, first), placement.shape);
    // A square that is not ragged is there or not as a whole.
    const int64_t needed = schedule.ragged || schedule.lanes == 1 ? step[1 - axis] : 0;
    Site site{body.unravel({}, matrix, last - 1), body.guard(room[1 - axis] > needed, room[axis] - step[axis])};
    site.at.insert(site.at.end(), {top + step[0], left + step[1]});
    sites.push_back(std::move(site));
  }
  return sites;
}

/// A transposed operand is loaded along its own axis. Squares then turn in registers, and single elements in shared
/// memory.
struct GpuTiledMap {
  static constexpr std::string_view name = "tiles";

  static void build(Body& body) {
    const Schedule& schedule = body.schedule();
    const int lanes = schedule.lanes;
    block::Group group(body.builder(), 1);
    const std::vector<Site> rows = sites_along(body, group, 1);
    const std::vector<Site> columns = sites_along(body, group, 0);
    std::vector<TermValues> values(rows.size());
    for (int j = 0; j < length(rows); ++j) body.load(values[j], rows[j]);
    for (int id = 0; id < length(body.terms()); ++id) {
      const Term& term = body.terms()[id];
      if (!term.has_port() || schedule.access[term.slot].step != LaneStep::across) continue;
      std::vector<block::Fields> loaded(columns.size());
      for (int j = 0; j < length(columns); ++j) loaded[j] = {body.load_along(term, columns[j])};
      const block::Tile turned =
          convert_layout(group, tile_of(tile_along(schedule, 0), loaded), tile_along(schedule, 1));
      for (int j = 0; j < length(rows); ++j)
        values[j][id] = {block::vector_of(std::span(turned.registers).subspan(j * lanes, lanes))[0]};
    }
    for (int j = 0; j < length(rows); ++j) body.leaves(values[j], rows[j]);
  }
};

}  // namespace

Choice choose_gpu_map(const Problem& problem, const Target& target) {
  const int axis = problem.rank() - 1;
  int vectors = 1;
  Schedule schedule{.axis = axis, .group_size = usual_group_size(target)};
  // A smaller launch cannot fill the GPU even with a thread for each element.
  if (problem.kept_size() >= target.to_fill(512)) {
    const int lanes = access_lanes(problem, axis, target);
    schedule.wraps = problem.shape[axis] % lanes != 0 && can_wrap(problem, lanes);
    const bool aligns = schedule.wraps || stores_align(problem, axis, lanes);
    schedule.lanes = aligns ? lanes : 1;
    vectors = aligns ? vectors_per_thread(problem, lanes, target) : loads_in_flight(problem.terms, 1, 4);
    // Such threads are slow to finish, and smaller groups give their place up sooner.
    if (aligns && vectors > 1) schedule.group_size = std::min(schedule.group_size, 128);
  }
  const int64_t run = schedule.wraps ? problem.kept_size() : problem.shape[axis];
  schedule.ragged = run % schedule.lanes != 0;
  return {.schedule = schedule,
          .groups = ceil_div(problem.kept_size() / run * ceil_div(run, schedule.lanes),
                             int64_t{schedule.group_size} * vectors),
          .strategy = GpuMap{vectors},
          .is_unrolled = vectors > 1};
}

Choice choose_gpu_tiles(const Problem& problem, const Target& target) {
  const int64_t columns = problem.shape.back();
  const int64_t rows = problem.shape[problem.rank() - 2];
  const int lanes = std::min(access_lanes(problem.terms, target), 4);
  bool is_unrolled = false;
  Schedule schedule{.axis = problem.rank() - 1,
                    .lanes = lanes,
                    .ragged = rows % lanes != 0 || columns % lanes != 0,
                    .tiled = true,
                    .group_size = usual_group_size(target)};
  if (schedule.group_size >= scalar_tile_side && (lanes == 1 || !stores_align(problem, schedule.axis, lanes))) {
    schedule.lanes = 1;
    schedule.ragged = false;
    is_unrolled = true;
  }
  const Shape shape = tile_along(schedule, 1).shape;
  return {.schedule = schedule,
          .groups = problem.kept_size() / (rows * columns) * ceil_div(rows, shape[0]) * ceil_div(columns, shape[1]),
          .strategy = GpuTiledMap{},
          .is_unrolled = is_unrolled};
}

}  // namespace isobit::fusion
