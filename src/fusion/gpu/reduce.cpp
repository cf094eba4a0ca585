#include <algorithm>

#include "fusion/gpu/loads.h"

// A team of threads loads one segment of the reduced elements and folds it. Longer reductions take more launches, each
// far smaller than the last.
namespace isobit::fusion {
namespace {

block::Placement rows_placement(const Schedule& schedule, const RowTeams& teams) {
  const int width = std::min(teams.team_size, teams.warp_size);
  const int64_t segment = teams.team_size * teams.loads * schedule.lanes;
  const tile::TileMap map(segment, 1, teams.team_size, teams.loads,
                          {.warp_major = true, .vec = schedule.lanes, .warp_size = width});
  layout::Dealer dealer({schedule.group_size / teams.team_size * teams.rows, segment});
  dealer.row(1, map).threads(0, teams.warp_size / width).registers(0, teams.rows);
  return dealer.threads(0, dealer.left(0)).finish();
}

/// Lanes run along the row.
struct GpuRows {
  static constexpr std::string_view name = "rows";
  RowTeams teams;

  void build(Body& body) const {
    const Schedule& schedule = body.schedule();
    block::Group group(body.builder(), teams.warp_size);
    const RowTile rows(body, group, teams);
    const block::Tile partials = reduce(group, tile_of(rows.placement, run_together(body, rows.sites)), 1,
                                        body.combiner(), block::Holders::first, body.order());
    const std::vector<Value> own_rows = group.indices(partials.placement, 0, schedule.index_dtype);
    for (int i = 0; i < length(own_rows); ++i) {
      const Value row = rows.first_row + own_rows[i];
      body.builder().if_then(
          block::both(group.is_first_holder(partials.placement), row < body.size(0, schedule.kept_rank)),
          [&] { body.finish(partials.registers[i], {body.unravel({}, row, schedule.kept_rank)}, rows.segment); });
    }
  }
};

/// Lanes and neighbouring threads run along the results. A thread loads consecutive rows, and its team the next ones.
struct GpuColumns {
  static constexpr std::string_view name = "columns";
  int team_size;
  /// A thread loads this many rows at once, and does so in this many rounds.
  int loads;
  int rounds;
  /// How many groups cover the results, for one segment.
  ir::Argument blocks;

  void build(Body& body) const {
    const Schedule& schedule = body.schedule();
    const int teams = schedule.group_size / team_size;
    const Value row_count = body.size(schedule.kept_rank, schedule.rank);
    const auto [segment, block] = divide(body.group(), body.index(blocks));
    const auto [member, team] = divide(body.builder().thread_id(schedule.index_dtype), teams);
    const Site results = site_of_vector(body, block * teams + team, schedule.kept_rank);
    const Value first_row = (segment * team_size + member) * (rounds * loads);

    // Registers cannot be indexed at run time, so each round's subtree is selected into its own variable.
    std::vector<block::FieldsVariable> subtrees;
    subtrees.reserve(rounds);
    while (length(subtrees) < rounds) subtrees.emplace_back(body.identity(schedule.lanes));
    body.builder().for_range(0, body.index(rounds), 1, [&](Value round) {
      std::vector<Site> sites(loads);
      for (int load = 0; load < loads; ++load) {
        const Value row = first_row + round * loads + load;
        sites[load] = {body.unravel(results.at, row, schedule.rank), results.guard & (row < row_count)};
      }
      const Partials subtree = block::fold(body.combiner(), run_together(body, sites));
      for (int place = 0; place < rounds; ++place) {
        const auto keep = [&](Value fresh, Value old) { return select(round == place, fresh, old); };
        subtrees[place].set(block::per_field(keep, subtree, subtrees[place].get()));
      }
    });
    std::vector<Partials> leaves(subtrees.size());
    std::ranges::transform(subtrees, leaves.begin(), &block::FieldsVariable::get);

    block::Group group(body.builder(), 1);
    layout::Dealer dealer({team_size, teams * schedule.lanes});
    dealer.registers(1, schedule.lanes).threads(1, teams).threads(0, team_size);
    const block::Tile partials = reduce(group, tile_of(dealer.finish(), {block::fold(body.combiner(), leaves)}), 0,
                                        body.combiner(), block::Holders::first, body.order());
    body.builder().if_then(
        member == 0, [&, segment = segment] { body.finish(block::vector_of(partials.registers), results, segment); });
  }
};

/// Half an access that is aligned does better than a whole one that must be taken element by element.
int row_lanes(const Problem& problem, const Target& target) {
  const int lanes = access_lanes(problem.along_rows(), target);
  return lanes >= 8 && problem.shape.back() % lanes == lanes / 2 ? lanes / 2 : lanes;
}

}  // namespace

RowTile::RowTile(Body& body, const block::Group& group, const RowTeams& teams)
    : placement(rows_placement(body.schedule(), teams)) {
  const Schedule& schedule = body.schedule();
  const Value row_count = body.size(0, schedule.kept_rank);
  const Value row_size = body.size(schedule.kept_rank, schedule.rank);
  segments = teams.is_cut ? divide_up(row_size, placement.shape[1]) : body.index(1);
  std::tie(first_row, segment) = teams.is_cut ? divide(body.group(), segments) : std::pair(body.group(), body.index(0));
  first_row = first_row * placement.shape[0];

  const std::vector<Value> own_rows = group.indices(placement, 0, schedule.index_dtype);
  const Value first_column = segment * placement.shape[1] + group.indices(placement, 1, schedule.index_dtype)[0];
  const layout::Vectors steps = placement.seen_as({placement.shape[1]}, {1}).registers;
  for (int first = 0; first < length(own_rows); first += schedule.lanes) {
    const Value row = first_row + own_rows[first];
    const Value column = first_column + layout::combination(steps, first);
    sites.push_back({body.unravel(body.unravel({}, row, schedule.kept_rank), column, schedule.rank),
                     body.guard(row < row_count, row_size - column)});
  }
}

Choice choose_gpu_rows(const Problem& problem, const Target& target) {
  const int64_t row_size = problem.reduced_size();
  // Vectors would gain so few elements nothing, and would make a kernel for each alignment.
  const bool is_tiny = problem.kept_size() * ceil_pow2(row_size) <= 2048;
  const int widest = is_tiny ? 1 : at_most(problem.longest_tree(), row_lanes(problem, target));
  const bool wraps = lanes_within_run(problem, widest) < widest && can_wrap(problem, widest);
  const int lanes = wraps ? widest : lanes_within_run(problem, widest);
  const int64_t vectors = problem.longest_tree() / lanes;
  const int warp_size = std::min(target.warp_size, usual_group_size(target));
  // A short row that leaves lanes idle does better on half as many.
  const int width =
      at_most(warp_size, std::max<int64_t>(!is_tiny && row_size < vectors * lanes ? vectors / 2 : vectors, 1));
  const int most_loads = loads_in_flight(problem.terms, lanes, 4);
  int loads = at_most(most_loads, vectors / width);
  int group_size = usual_group_size(target);

  // With few rows, another launch costs more than the largest group does.
  constexpr int64_t few_rows = 32;
  const int largest_loads = std::min(loads_in_flight(problem.terms, lanes, 8), width);
  if (problem.kept_size() <= few_rows && vectors > int64_t{group_size} * loads &&
      vectors <= int64_t{target.max_group_size} * largest_loads) {
    group_size = at_most(target.max_group_size, vectors / loads);
    loads = static_cast<int>(vectors / group_size);
  }

  const int team_size = at_most(group_size, vectors / loads);
  const int team_rows = team_size > width ? 1 : most_loads / loads;
  const int64_t segment_size = int64_t{team_size} * loads * lanes;
  return {.schedule = {.axis = problem.rank() - 1,
                       .lanes = lanes,
                       .ragged = row_size % lanes != 0,
                       .wraps = wraps,
                       .group_size = group_size},
          .groups = ceil_div(problem.kept_size(), int64_t{group_size / team_size} * team_rows) *
                    ceil_div(row_size, segment_size),
          .segment_size = segment_size,
          .strategy = GpuRows{{.warp_size = warp_size,
                               .team_size = team_size,
                               .loads = loads,
                               .rows = team_rows,
                               .is_cut = row_size > segment_size}},
          .is_unrolled = loads > 1};
}

Choice choose_gpu_columns(const Problem& problem, const Target& target) {
  // Every thread puts its partials in shared memory, of which a group may count on 32 KiB.
  constexpr int shared_bytes_per_thread = 64;
  const int axis = problem.kept_rank - 1;
  const int64_t row_count = problem.reduced_size();
  int lanes = at_most(access_lanes(problem, axis, target),
                      floor_pow2(std::max(shared_bytes_per_thread / partials_size(problem.terms), 1)));
  // Rows of another width are misaligned, and neighbouring threads read those better than neighbouring lanes do.
  while (problem.shape[axis] % lanes != 0) lanes /= 2;

  const int64_t vectors = problem.kept_pieces(lanes);
  const int group_size = usual_group_size(target);
  const int64_t padded_rows = problem.longest_tree();
  const int loads = at_most(std::max(loads_in_flight(problem.terms, lanes, 8), 2), padded_rows);
  // Neighbours should read a few hundred bytes of a row; the rest of the group is better spent on more rows.
  int side_by_side = at_most(std::min(lanes >= 4 ? 16 : 32, group_size), ceil_pow2(vectors));
  const auto groups_with = [&](int64_t rows_per_thread) {
    return ceil_div(vectors, side_by_side) * ceil_div(row_count, group_size / side_by_side * rows_per_thread);
  };
  // More rounds leave fewer partials to store, so long as there are still groups enough to fill the GPU.
  const int64_t enough_groups = target.to_fill(16);
  constexpr int most_rounds = 4;
  // In a narrow matrix, they would spread a warp's load over more lines of the cache.
  const bool is_narrow = vectors <= 4;
  int rounds = 1;
  while (!is_narrow && rounds < most_rounds && groups_with(int64_t{2} * rounds * loads) >= enough_groups &&
         rounds * loads < padded_rows)
    rounds *= 2;
  // With few groups, narrower and taller ones may save a launch. They still read whole 32-byte sectors.
  const int64_t team_for_all = padded_rows / loads;
  if (groups_with(loads) < enough_groups && team_for_all <= group_size / 2) {
    side_by_side = at_most(side_by_side, group_size / team_for_all);
  }

  const int team_size = at_most(group_size / side_by_side, padded_rows / (int64_t{loads} * rounds));
  const int64_t blocks = ceil_div(vectors, group_size / team_size);
  const int64_t segment_size = int64_t{team_size} * loads * rounds;
  Choice choice{
      .schedule = {.axis = axis, .lanes = lanes, .result_lanes = lanes, .ragged = false, .group_size = group_size},
      .groups = blocks * ceil_div(row_count, segment_size),
      .segment_size = segment_size,
      .is_unrolled = loads > 1 && rounds == 1};
  choice.strategy =
      GpuColumns{.team_size = team_size, .loads = loads, .rounds = rounds, .blocks = choice.launch.pass(blocks)};
  return choice;
}

}  // namespace isobit::fusion
