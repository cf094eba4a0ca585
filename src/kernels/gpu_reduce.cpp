#include <algorithm>

#include "kernels/gpu.h"
#include "kernels/tree.h"

// A team of threads loads one segment of the reduced elements and folds it. Longer reductions take more launches, each
// far smaller than the last.
namespace isobit::kernels {
namespace {

/// A thread's place among those that fold through shared memory.
struct Seat {
  Value team;
  int teams;
  Value number;
  int seats;
  /// Whether this thread is the one that holds the seat's totals.
  Value speaks;
};

/// The tree over each team's seats, which seat 0 receives.
Totals fold_seats(Body& body, Totals totals, const Seat& seat) {
  constexpr int most_per_round = 16;
  ir::Builder& builder = body.builder();
  const int lanes = totals[0].lanes();
  for (int count = seat.seats; count > 1;) {
    const auto address = [&](int memory, Value number, int limit) {
      return ir::Address{.memory = memory,
                         .index = (number * seat.teams + seat.team) * lanes,
                         .guard = seat.speaks & (seat.number < limit),
                         .hints = {.aligned = true}};
    };
    std::vector<int> boards;
    for (const Value field : totals) {
      boards.push_back(builder.declare({ir::Memory::Space::shared, field.dtype(), count * seat.teams * lanes}));
      builder.store(address(boards.back(), seat.number, count), field);
    }
    builder.barrier();
    std::vector<Totals> leaves(std::min(count, most_per_round));
    count /= length(leaves);
    for (int j = 0; j < length(leaves); ++j) {
      for (const int board : boards)
        leaves[j].push_back(builder.load(address(board, seat.number * length(leaves) + j, count), lanes));
    }
    totals = fold(body, leaves);
  }
  return totals;
}

Totals butterfly(const Body& body, const Totals& totals, int distance) {
  return body.combine(totals, per_field([&](Value field) { return exchange(field, distance); }, totals));
}

/// The tree over `width` neighbouring threads, for several values at once. Partners trade halves of their values at
/// each level, which halves the exchanges. Thread t ends with the total of value t mod `values.size()`.
Totals fold_threads(const Body& body, std::vector<Totals> values, Value thread, int width) {
  for (int distance = 1; distance < width; distance *= 2) {
    if (values.size() == 1) {
      values[0] = butterfly(body, values[0], distance);
      continue;
    }
    const Value is_upper = (thread & distance) != 0;
    values = pair_up(values, [&](const Totals& even, const Totals& odd) {
      const Totals kept = per_field([&](Value a, Value b) { return select(is_upper, b, a); }, even, odd);
      return body.combine(
          kept, per_field([&](Value a, Value b) { return exchange(select(is_upper, a, b), distance); }, even, odd));
    });
  }
  return values[0];
}

/// Lanes run along the row. In tree order, from the leaves up: a vector's lanes, a warp's threads, a thread's loads,
/// a team's warps. Rows too short for a warp share one, and then a thread's loads are of different rows.
void build_rows(Body& body) {
  const Schedule& schedule = body.schedule();
  const int loads = schedule.unroll;
  const int width = std::min(schedule.team_size, schedule.warp_size);
  const int teams = schedule.group_size / schedule.team_size;
  const int teams_per_warp = schedule.warp_size / width;
  const int segment_size = schedule.team_size * loads * schedule.lanes;
  const Value row_count = body.size(0, schedule.kept_rank);
  const Value row_size = body.size(schedule.kept_rank, schedule.rank);

  const auto [block, segment] = divide(body.group(), divide_up(row_size, segment_size));
  const auto [team, member] = divide(body.thread(), schedule.team_size);
  const auto [warp, lane] = divide(member, width);
  const Value in_warp = divide(team, teams_per_warp).second;
  const Value first_row = (block * teams + team - in_warp) * schedule.team_rows + in_warp;
  const Value first_column = segment * segment_size + (warp * (loads * width) + lane) * schedule.lanes;

  std::vector<Site> sites;
  for (int r = 0; r < schedule.team_rows; ++r) {
    const Value row = first_row + r * teams_per_warp;
    const std::vector<Value> kept = body.unravel({}, row, schedule.kept_rank);
    for (int load = 0; load < loads; ++load) {
      const Value column = first_column + load * width * schedule.lanes;
      sites.push_back({body.unravel(kept, column, schedule.rank), body.guard(row < row_count, row_size - column)});
    }
  }
  std::vector<Totals> leaves = run_together(body, sites);
  for (Totals& leaf : leaves) leaf = fold_lanes(body, leaf);
  Totals totals = fold_threads(body, leaves, lane, width);
  for (int distance = 1; distance < loads; distance *= 2) totals = butterfly(body, totals, distance);
  totals = fold_seats(body, totals, {team, teams, warp, schedule.team_size / width, lane == 0});

  const auto [own_row, own_load] = divide(member, loads);
  const Value row = first_row + own_row * teams_per_warp;
  body.builder().if_then((own_load == 0) & (own_row < schedule.team_rows) & (row < row_count), [&, segment = segment] {
    body.finish(totals, {body.unravel({}, row, schedule.kept_rank)}, segment);
  });
}

/// Lanes and neighbouring threads run along the results. A thread loads consecutive rows, and its team the next ones.
void build_columns(Body& body) {
  const Schedule& schedule = body.schedule();
  const int teams = schedule.group_size / schedule.team_size;
  const Value row_count = body.size(schedule.kept_rank, schedule.rank);
  const auto [segment, block] = divide(body.group(), body.parameter(0));
  const auto [member, team] = divide(body.thread(), teams);
  const Site results = site_of_vector(body, block * teams + team, schedule.kept_rank);
  const Value first_row = (segment * schedule.team_size + member) * (schedule.rounds * schedule.unroll);

  // Registers cannot be indexed at run time, so each round's subtree is selected into its own variable.
  std::vector<TotalsVariable> subtrees;
  subtrees.reserve(schedule.rounds);
  while (length(subtrees) < schedule.rounds) subtrees.emplace_back(body.identity(schedule.lanes));
  body.builder().for_range(0, body.index(schedule.rounds), 1, [&](Value round) {
    std::vector<Site> sites(schedule.unroll);
    for (int load = 0; load < schedule.unroll; ++load) {
      const Value row = first_row + round * schedule.unroll + load;
      sites[load] = {body.unravel(results.at, row, schedule.rank), results.guard & (row < row_count)};
    }
    const Totals subtree = fold(body, run_together(body, sites));
    for (int place = 0; place < schedule.rounds; ++place) {
      const auto keep = [&](Value fresh, Value old) { return select(round == place, fresh, old); };
      subtrees[place].set(per_field(keep, subtree, subtrees[place].get()));
    }
  });
  std::vector<Totals> leaves(subtrees.size());
  std::ranges::transform(subtrees, leaves.begin(), &TotalsVariable::get);
  const Totals own = fold(body, leaves);
  const Totals totals =
      fold_seats(body, own, {team, teams, member, schedule.team_size, body.builder().constant({bool_}, true)});
  body.builder().if_then(member == 0, [&, segment = segment] { body.finish(totals, results, segment); });
}

constexpr Strategy rows{"rows", build_rows};
constexpr Strategy columns{"columns", build_columns};

int at_most(int64_t limit, int64_t value) { return static_cast<int>(std::min(limit, value)); }

}  // namespace

Choice choose_gpu_rows(const Problem& problem, const Target& target) {
  const int64_t row_size = problem.reduced_size();
  const int lanes = lanes_within_run(problem, access_lanes(problem.program, target));
  const int64_t vectors = ceil_pow2(ceil_div(row_size, lanes));
  const int warp_size = std::min(target.warp_size, usual_group_size(target));
  const int width = at_most(warp_size, vectors);
  const int most_loads = std::min(loads_in_flight(problem.program, lanes, 4), width);
  int loads = at_most(most_loads, vectors / width);
  int group_size = usual_group_size(target);

  // With few rows, another launch costs more than the largest group does.
  constexpr int64_t few_rows = 32;
  const int largest_loads = std::min(loads_in_flight(problem.program, lanes, 8), width);
  if (problem.kept_size() <= few_rows && vectors > int64_t{group_size} * loads &&
      vectors <= int64_t{target.max_group_size} * largest_loads) {
    group_size = at_most(target.max_group_size, vectors / loads);
    loads = static_cast<int>(vectors / group_size);
  }

  const int team_size = at_most(group_size, vectors / loads);
  const int team_rows = team_size > width ? 1 : most_loads / loads;
  const int64_t segments = ceil_div(row_size, int64_t{team_size} * loads * lanes);
  return {.schedule = {.strategy = &rows,
                       .axis = problem.rank() - 1,
                       .lanes = lanes,
                       .ragged = row_size % lanes != 0,
                       .group_size = group_size,
                       .warp_size = warp_size,
                       .unroll = loads,
                       .team_size = team_size,
                       .team_rows = team_rows},
          .groups = ceil_div(problem.kept_size(), int64_t{group_size / team_size} * team_rows) * segments,
          .segments = segments};
}

Choice choose_gpu_columns(const Problem& problem, const Target& target) {
  // Every thread puts its totals in shared memory, of which a group may count on 32 KiB.
  constexpr int shared_bytes_per_thread = 64;
  const int axis = problem.kept_rank - 1;
  const int64_t row_count = problem.reduced_size();
  int lanes = at_most(access_lanes(problem.program, target),
                      floor_pow2(shared_bytes_per_thread / totals_size(problem.program)));
  // Rows of another width are misaligned, and neighbouring threads read those better than neighbouring lanes do.
  while (problem.shape[axis] % lanes != 0) lanes /= 2;

  const int64_t vectors = problem.kept_pieces(lanes);
  const int group_size = usual_group_size(target);
  const int64_t padded_rows = ceil_pow2(row_count);
  const int loads = at_most(std::max(loads_in_flight(problem.program, lanes, 8), 2), padded_rows);
  // Neighbours should read a few hundred bytes of a row; the rest of the group is better spent on more rows.
  int side_by_side = at_most(std::min(lanes >= 4 ? 16 : 32, group_size), ceil_pow2(vectors));
  const auto groups_with = [&](int64_t rows_per_thread) {
    return ceil_div(vectors, side_by_side) * ceil_div(row_count, group_size / side_by_side * rows_per_thread);
  };
  // More rounds leave fewer totals to store, so long as there are still groups enough to fill the GPU.
  constexpr int enough_groups = 2048;
  constexpr int most_rounds = 4;
  int rounds = 1;
  while (rounds < most_rounds && groups_with(int64_t{2} * rounds * loads) >= enough_groups &&
         rounds * loads < padded_rows)
    rounds *= 2;
  // With few groups, narrower and taller ones may save a launch. They still read whole 32-byte sectors.
  const int64_t team_for_all = padded_rows / loads;
  if (groups_with(loads) < enough_groups && team_for_all <= group_size / 2) {
    side_by_side = at_most(side_by_side, group_size / team_for_all);
  }

  const int team_size = at_most(group_size / side_by_side, padded_rows / (int64_t{loads} * rounds));
  const int64_t blocks = ceil_div(vectors, group_size / team_size);
  const int64_t segments = ceil_div(row_count, int64_t{team_size} * loads * rounds);
  return {.schedule = {.strategy = &columns,
                       .axis = axis,
                       .lanes = lanes,
                       .result_lanes = lanes,
                       .ragged = false,
                       .group_size = group_size,
                       .unroll = loads,
                       .rounds = rounds,
                       .team_size = team_size},
          .groups = blocks * segments,
          .parameters = {blocks},
          .segments = segments};
}

}  // namespace isobit::kernels
