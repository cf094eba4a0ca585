#include <algorithm>

#include "kernels/gpu.h"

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
  // A gather waits twice, for its index and then for its element.
  if (gathers(problem.program) && problem.kept_size() >= least_elements)
    return loads_in_flight(problem.program, lanes, 2);
  const int vector_cost = cost(problem.program) * lanes;
  if (problem.kept_size() < least_elements || loads == 0 || vector_cost < least_cost_per_load * loads) return 1;
  return static_cast<int>(std::clamp<int64_t>(floor_pow2(most_cost / vector_cost), 1, lanes >= 8 ? 4 : 2));
}

void build_map(Body& body) {
  const Schedule& schedule = body.schedule();
  std::vector<Site> sites;
  for (const Value item : tile::thread_iterations(body.builder(), schedule.unroll, schedule.index_dtype)) {
    sites.push_back(site_of_vector(body, item, schedule.rank));
  }
  run_together(body, sites);
}

/// A tile of the last two axes, in which each thread has a square whose vectors run along `axis`. A warp covers a patch
/// of 4 by 8 squares, so that it reads whole sectors both ways.
tile::Placement squares(int64_t group_size, int64_t lanes, int axis) {
  const int64_t columns = int64_t{1} << (floor_log2(group_size) + 1) / 2;
  const int64_t rows = group_size / columns;
  layout::Dealer dealer({rows * lanes, columns * lanes});
  dealer.registers(axis, lanes).registers(1 - axis, lanes).threads(1, std::min<int64_t>(columns, 8)).threads(0, rows);
  return dealer.threads(1, dealer.left(1)).finish();
}

/// A transposed operand is loaded in a layout that differs in its registers alone, so converting it moves no data.
void build_tiles(Body& body) {
  const Schedule& schedule = body.schedule();
  const int lanes = schedule.lanes;
  const int last = schedule.rank - 1;
  tile::Group group(body.builder(), schedule.warp_size);
  const tile::Placement by_rows = squares(schedule.group_size, lanes, 1);
  const auto [band, tile_column] = divide(body.group(), divide_up(body.size(last), by_rows.shape[1]));
  const auto [matrix, tile_row] = divide(band, divide_up(body.size(last - 1), by_rows.shape[0]));
  const Value top = tile_row * by_rows.shape[0] + group.indices(by_rows, 0, schedule.index_dtype)[0];
  const Value left = tile_column * by_rows.shape[1] + group.indices(by_rows, 1, schedule.index_dtype)[0];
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
    body.load(values[j], rows[j]);
  }
  for (int id = 0; id < length(body.program()); ++id) {
    const Term& term = body.program()[id];
    if (!term.has_port() || schedule.access[term.slot].step != Step::across) continue;
    std::vector<tile::Fields> columns(lanes);
    for (int j = 0; j < lanes; ++j) {
      columns[j] = {body.load_along(term, site_at(0, j, body.guard(width > (schedule.ragged ? j : 0), height)))};
    }
    const tile::Tile square = convert_layout(group, tile_of(squares(schedule.group_size, lanes, 0), columns), by_rows);
    for (int j = 0; j < lanes; ++j)
      values[j][id] = {tile::vector_of(std::span(square.registers).subspan(j * lanes, lanes))[0]};
  }
  for (int j = 0; j < lanes; ++j) body.leaves(values[j], rows[j]);
}

constexpr Strategy map{"map", build_map};
constexpr Strategy tiles{"tiles", build_tiles};

}  // namespace

Choice choose_gpu_map(const Problem& problem, const Target& target) {
  const int axis = problem.rank() - 1;
  Schedule schedule{.strategy = &map, .axis = axis, .group_size = usual_group_size(target)};
  if (problem.kept_size() >= least_for_vectors) {
    const int lanes = access_lanes(problem.along_rows(), target);
    const bool aligns = stores_align(problem, axis, lanes);
    schedule.lanes = aligns ? lanes : 1;
    schedule.unroll = aligns ? vectors_per_thread(problem, lanes) : loads_in_flight(problem.program, 1, 4);
    // Such threads are slow to finish, and smaller groups give their place up sooner.
    if (aligns && schedule.unroll > 1) schedule.group_size = std::min(schedule.group_size, 128);
  }
  schedule.ragged = problem.shape[axis] % schedule.lanes != 0;
  return {schedule, ceil_div(problem.kept_pieces(schedule.lanes), int64_t{schedule.group_size} * schedule.unroll)};
}

Choice choose_gpu_tiles(const Problem& problem, const Target& target) {
  const int64_t columns = problem.shape.back();
  const int64_t rows = problem.shape[problem.rank() - 2];
  const int64_t lanes = std::min(access_lanes(problem.program, target), 4);
  const Shape shape = squares(usual_group_size(target), lanes, 1).shape;
  return {.schedule = {.strategy = &tiles,
                       .axis = problem.rank() - 1,
                       .lanes = static_cast<int>(lanes),
                       .ragged = rows % lanes != 0 || columns % lanes != 0,
                       .tiled = true,
                       .group_size = usual_group_size(target)},
          .groups = problem.kept_size() / (rows * columns) * ceil_div(rows, shape[0]) * ceil_div(columns, shape[1])};
}

}  // namespace isobit::kernels
