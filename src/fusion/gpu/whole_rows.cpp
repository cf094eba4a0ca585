#include <algorithm>
#include <utility>

#include "block/messages.h"
#include "fusion/gpu/loads.h"

// A team of threads holds a whole row in its registers, through every pass. The team of a very long row
// is a cluster of groups.
namespace isobit::fusion {
namespace {

struct GpuWholeRows {
  static constexpr std::string_view name = "whole rows";
  int warp_size;
  /// The threads of a group, and the groups, that share a row.
  int team_size;
  int cluster_size;
  /// How many vectors a thread loads, and how many of the first lie inside the row whatever its size.
  int loads;
  int whole_loads;

  void build(Body& body) const;
};

/// The tree over a team's vectors. A thread's are a team's width apart, so that only the last can cross the end of the
/// row, and those past it can be left out.
class TeamFold {
 public:
  TeamFold(Body& body, block::Group& group, const GpuWholeRows& rows) : body_(body), group_(group), rows_(rows) {}

  /// Takes the leaves of the thread's next vector. Folding early keeps few registers in use.
  void add(const Partials& leaves, const Site& edge) {
    const Schedule& schedule = body_.schedule();
    const std::vector<Partials> lanes = block::lanes_of(schedule.ragged ? body_.masked(leaves, edge) : leaves);
    if (pieces() > 1) {
      pending_.insert(pending_.end(), lanes.begin(), lanes.end());
    } else {
      const Partials total = block::fold(body_.combiner(), lanes);
      pending_.push_back(schedule.ragged ? total : body_.masked(total, edge));
    }
    if (!body_.order().shows) {
      pending_ = {block::fold(body_.combiner(), pending_)};
    } else if (length(pending_) == batch() * pieces()) {
      fold_in_warps();
    }
  }

  /// Every thread of the team gets it.
  Partials total() {
    const int loads = body_.order().shows ? static_cast<int>(ceil_pow2(rows_.loads)) : 1;
    if (!pending_.empty()) {
      pending_.resize(std::min(loads, batch()) * pieces(), body_.identity(1));
      fold_in_warps();
    }
    for (int count = batch(); count < loads; count *= 2) {
      folded_.placement.registers.push_back(layout::element_count(folded_.placement.shape));
      folded_.placement.shape[0] *= 2;
    }
    folded_.registers.resize(folded_.placement.register_count(), body_.identity(1));
    return everywhere(rows_.cluster_size > 1 ? across_cluster(loads) : folded_);
  }

 private:
  /// The subtrees in one vector. Spaced lanes are no neighbours.
  int pieces() const { return body_.schedule().spacing > 1 && body_.order().shows ? body_.schedule().lanes : 1; }
  /// The vectors that are folded at once.
  int batch() const { return at_most(8, ceil_pow2(rows_.loads)); }

  void fold_in_warps() {
    const Schedule& schedule = body_.schedule();
    const int width = std::min(rows_.team_size, rows_.warp_size);
    const int warps = rows_.team_size / width;
    const int teams = schedule.group_size / rows_.team_size;
    layout::Dealer dealer({length(pending_) / pieces() * warps, teams, width * pieces()});
    dealer.threads(2, width).registers(2, pieces()).threads(0, warps).threads(1, teams);
    const block::Tile part = reduce(group_, {dealer.finish(), std::exchange(pending_, {})}, 2, body_.combiner(),
                                    block::Holders::first, body_.order());
    folded_.placement = part.placement;
    folded_.registers.insert(folded_.registers.end(), part.registers.begin(), part.registers.end());
  }

  Partials everywhere(const block::Tile& subtrees) {
    return reduce(group_, subtrees, 0, body_.combiner(), block::Holders::all, body_.order()).registers[0];
  }

  /// Gives every group the subtree of each load and group.
  block::Tile across_cluster(int loads) {
    const Schedule& schedule = body_.schedule();
    const int members = rows_.cluster_size;
    const int warps = schedule.group_size / rows_.warp_size;
    layout::Dealer by_load(folded_.placement.shape);
    by_load.registers(0, warps).threads(1, members).threads(0, schedule.group_size / members);
    const Partials own = block::fold(body_.combiner(), convert_layout(group_, folded_, by_load.finish()).registers);
    const int count = loads * members;
    const block::ClusterStaging staging(own, members, count);

    // Each warp reads them all, so the group need not meet again.
    layout::Dealer in_each_warp({count});
    block::Tile all{in_each_warp.registers(0, count / rows_.warp_size).threads(0, schedule.group_size).finish()};
    for (const Value slot : group_.indices(all.placement, 0)) all.registers.push_back(staging.at(slot));
    return all;
  }

  Body& body_;
  block::Group& group_;
  const GpuWholeRows& rows_;
  std::vector<Partials> pending_;
  /// The first axis counts warps, and then loads.
  block::Tile folded_;
};

void GpuWholeRows::build(Body& body) const {
  const Schedule& schedule = body.schedule();
  block::Group group(body.builder(), warp_size);
  const int teams = schedule.group_size / team_size;
  const int load_size = cluster_size * team_size * schedule.lanes;
  const Value row_size = body.size(schedule.kept_rank, schedule.rank);
  const auto [block, member] = divide(body.group(), cluster_size);
  const auto [team, place] = divide(body.builder().thread_id(schedule.index_dtype), team_size);
  const Value row = teams > 1 ? block * teams + team : block;
  const Value row_exists = teams > 1 ? row < body.size(0, schedule.kept_rank) : Value();
  const std::vector<Value> kept = body.unravel({}, row, schedule.kept_rank);
  const Value beside = place & (schedule.spacing - 1);
  const Value first = (member * team_size + place - beside) * schedule.lanes + beside;
  const Value left = row_size - first;

  std::vector<Site> sites(loads);
  for (int load = 0; load < loads; ++load) {
    const Value guard =
        schedule.ragged
            ? body.guard(row_exists, (left + (schedule.spacing - 1 - load * load_size)) >> floor_log2(schedule.spacing))
            : block::both(row_exists, left > load * load_size);
    sites[load] = {body.unravel(kept, first + load * load_size, schedule.rank),
                   load < whole_loads ? row_exists : guard};
  }

  std::vector<TermValues> values(sites.size());
  for (int pass = 0; pass < body.pass_count(); ++pass) {
    body.begin_pass(pass);
    for (int load = 0; load < loads; ++load) body.load(values[load], sites[load]);
    TeamFold team_fold(body, group, *this);
    for (int load = 0; load < loads; ++load) {
      const Partials leaves = body.leaves(values[load], sites[load]);
      // A row that does not exist stores nothing, so it needs no mask.
      if (body.has_results()) team_fold.add(leaves, load < whole_loads ? Site() : sites[load]);
    }
    if (!body.has_results()) continue;
    body.finish(team_fold.total(), {kept, row_exists}, body.index(0), block::both(row_exists, first == 0));
  }
}

/// How many elements of a row a thread can hold, and compute, without spilling registers.
int elements_per_thread(const Problem& problem) {
  constexpr int register_bytes = 128;
  constexpr int instruction_budget = 2048;
  int widest = partials_size(problem.terms) / pass_count(problem.terms);
  int streams = 0;
  for (const Term& term : problem.terms) {
    if (term.stage != Stage::element) continue;
    widest = std::max({widest, 4, itemsize(term.dtype)});
    streams += term.kind == Term::Kind::gather ? 1 : 0;
    if (term.kind != Term::Kind::load) continue;
    const Strides& strides = problem.ports[term.slot].strides;
    streams += strides.back() != 0 && (strides[problem.kept_rank - 1] != 0 || problem.kept_size() == 1) ? 1 : 0;
  }
  const int fitting = register_bytes / widest / std::clamp(streams, 1, 2);
  return static_cast<int>(floor_pow2(std::max(std::min(fitting, instruction_budget / cost(problem.terms)), 1)));
}

/// How many groups share a team's threads. Several small groups on a multiprocessor hide each other's waits, which one
/// large group cannot; but the largest clusters are hard to place.
int64_t cluster_size(int64_t threads, int most) {
  if (threads <= 256) return 1;
  return threads <= 2048 ? at_most(std::min(most, 8), threads / 128) : at_most(most, threads / 256);
}

}  // namespace

std::optional<Choice> choose_gpu_whole_rows(const Problem& problem, const Target& target) {
  const int64_t row_size = problem.reduced_size();
  const int axis = problem.rank() - 1;
  const int widest = lanes_within_run(problem, access_lanes(problem.along_rows(), target));
  int lanes = widest;
  while (lanes > 1 && !stores_align(problem, axis, lanes)) lanes /= 2;
  // Where vectors would be misaligned, neighbouring threads take neighbouring elements, and lanes are a warp apart.
  const bool is_spaced = lanes < std::min(widest, 4) && axis == problem.kept_rank && row_size > 64;
  if (is_spaced) lanes = std::min(widest, 4);
  const int64_t vectors = ceil_div(row_size, lanes);
  // A thread's fixed costs show once it holds much less than it could, so it rather holds somewhat more. Narrow
  // elements need more of them in flight.
  const int most_loads = std::max(elements_per_thread(problem) * (lanes > 4 ? 16 : 13) / (8 * lanes), 1);

  // A team reads whole cache lines, where the row has as much.
  const int64_t line_threads = is_spaced ? 16 : std::max(16 / lanes, 8);
  const int64_t least_team = at_most(target.max_group_size, std::min(line_threads, ceil_pow2(vectors)));
  int64_t team_size = std::max(ceil_pow2(ceil_div(vectors, most_loads)), least_team);
  const int64_t members = cluster_size(team_size, spreads(problem.terms) ? target.max_cluster_size : 1);
  team_size /= members;
  // Sizes share a kernel for each sixteenth of what a thread can hold.
  const int64_t needed_loads = ceil_div(vectors, members * team_size);
  const int64_t doubtful_loads = ceil_div(ceil_pow2(needed_loads), 16);
  const int64_t loads = round_up(needed_loads, doubtful_loads);
  const int64_t whole_loads = row_size == lanes * team_size * members * loads ? loads : loads - doubtful_loads;
  // The largest groups leave a thread few registers.
  const bool fits_registers = team_size <= 512 || loads * lanes <= elements_per_thread(problem);
  if (team_size > target.max_group_size || !fits_registers || (members > 1 && ceil_pow2(loads) * members > team_size))
    return std::nullopt;

  const int least_group = members > 1 ? 1 : std::min(target.max_group_size, 64);
  const int group_size = std::max(static_cast<int>(team_size), least_group);
  const Schedule schedule{.axis = axis,
                          .lanes = lanes,
                          .spacing = is_spaced ? at_most(target.warp_size, team_size) : 1,
                          .ragged = is_spaced || row_size % lanes != 0,
                          .group_size = group_size};
  return Choice{.schedule = schedule,
                .groups = ceil_div(problem.kept_size(), group_size / team_size) * members,
                .strategy = GpuWholeRows{.warp_size = std::min(target.warp_size, group_size),
                                         .team_size = static_cast<int>(team_size),
                                         .cluster_size = static_cast<int>(members),
                                         .loads = static_cast<int>(loads),
                                         .whole_loads = static_cast<int>(whole_loads)},
                .is_unrolled = loads > 1};
}

}  // namespace isobit::fusion
