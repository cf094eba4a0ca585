#include "block/scan.h"

#include <algorithm>

#include "fusion/gpu/loads.h"

// A team of threads scans one segment of a row in its registers. What lies before the segment comes from the other
// groups of the launch, or from earlier launches where groups cannot wait.
namespace isobit::fusion {
namespace {

struct GpuScan {
  static constexpr std::string_view name = "scan of rows";
  RowTeams teams;
  /// See block::LookBack. With 0, no group waits for another.
  int look_back_digits;

  void build(Body& body) const {
    const Schedule& schedule = body.schedule();
    const block::Group group(body.builder(), teams.warp_size);
    const RowTile rows(body, group, teams);
    const int width = std::min(teams.team_size, teams.warp_size);

    const block::LookBack::Place place{rows.first_row, rows.segment, rows.segments, body.mailbox()};

    std::vector<TermValues> values(rows.sites.size());
    for (int i = 0; i < length(values); ++i) body.load(values[i], rows.sites[i]);
    for (int first = 0; first < length(values); first += teams.loads) {
      std::vector<block::Prefixes> loads;
      for (int i = first; i < first + teams.loads; ++i) {
        // What lies past the end of a row comes before no element, so it needs no mask.
        loads.emplace_back(body.combiner(), body.identity(1), body.leaves(values[i], rows.sites[i])).span_lanes(width);
      }
      block::Prefixes run = block::Prefixes::joined(loads);
      run.span_warps(teams.team_size / width, width);
      if (look_back_digits > 0) {
        run.follow(block::LookBack(body.combiner(), body.identity(1), run.total(), place, look_back_digits, width));
      } else if (body.has_carries()) {
        const Site row{body.unravel({}, rows.first_row, schedule.kept_rank)};
        run.follow([&](const auto& visit) { body.for_each_carry(row, rows.segment, visit); });
      }
      for (int load = 0; load < teams.loads; ++load)
        body.finish_scan(values[first + load], run.vectors()[load], rows.sites[first + load]);
    }
  }
};

}  // namespace

Choice choose_gpu_scan(const Problem& problem, const Target& target) {
  const int64_t row_size = problem.reduced_size();
  const int axis = problem.rank() - 1;
  // The partials take more registers than narrow elements do.
  constexpr int register_bytes = 128;
  const auto most_elements = static_cast<int>(floor_pow2(register_bytes / std::max(partials_size(problem.terms), 4)));
  int lanes = std::min(lanes_within_run(problem, access_lanes(problem.terms, target)), most_elements);
  while (lanes > 1 && !stores_align(problem, axis, lanes)) lanes /= 2;
  const int64_t vectors = ceil_pow2(ceil_div(row_size, lanes));
  const int largest_team = std::min(target.max_group_size, lanes > 1 ? 256 : 128);
  const int warp_size = std::min(target.warp_size, largest_team);
  const int width = at_most(warp_size, vectors);
  const int most_loads = loads_in_flight(problem.terms, lanes, std::min(most_elements / lanes, 16));
  const int loads = at_most(most_loads, vectors / width);
  const int team_size = at_most(largest_team, vectors / loads);
  const int group_size = std::max(team_size, std::min(largest_team, 128));
  const int team_rows = team_size > width ? 1 : std::max(std::min(most_loads, 4) / loads, 1);

  const int64_t segment_size = int64_t{team_size} * loads * lanes;
  const int64_t segments = ceil_div(row_size, segment_size);
  const bool looks_back = segments > 1 && target.can_look_back && warp_size >= 32;
  const int64_t groups = ceil_div(problem.kept_size(), int64_t{group_size / team_size} * team_rows) * segments;
  return {
      .schedule = {.axis = axis, .lanes = lanes, .ragged = row_size % lanes != 0, .group_size = group_size},
      .groups = groups,
      .segment_size = looks_back ? 0 : segment_size,
      .strategy = GpuScan{.teams = {.warp_size = warp_size,
                                    .team_size = team_size,
                                    .loads = loads,
                                    .rows = team_rows,
                                    .is_cut = segments > 1},
                          .look_back_digits = looks_back ? floor_log2(segments - 1) / floor_log2(warp_size) + 1 : 0},
      .is_unrolled = loads > 1,
      .mailbox_words = looks_back ? groups * block::LookBack::entries_per_segment * partials_words(problem.terms) : 0};
}

}  // namespace isobit::fusion
