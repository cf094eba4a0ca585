#include <algorithm>

#include "kernels/gpu.h"
#include "kernels/tune.h"
#include "tile/mailbox.h"

// A team of threads holds a whole row in its registers, through every pass of the program. A row too long for one group
// is held by a cluster of them.
namespace isobit::kernels {
namespace {

/// The tree over a team's vectors. A thread's are a team's width apart, so that only the last can cross the end of the
/// row, and those past it can be left out.
class TeamFold {
 public:
  TeamFold(Body& body, tile::Group& group) : body_(body), group_(group) {}

  /// Takes the total of the thread's next vector. Folding early keeps few registers in use.
  void add(const Totals& total) {
    pending_.push_back(total);
    if (!body_.order().shows) {
      pending_ = {tile::fold(body_.combiner(), pending_)};
    } else if (length(pending_) == batch()) {
      fold_in_warps();
    }
  }

  /// Every thread of the team gets it.
  Totals total() {
    const int loads = body_.order().shows ? static_cast<int>(ceil_pow2(body_.schedule().unroll)) : 1;
    if (!pending_.empty()) {
      pending_.resize(std::min(loads, batch()), body_.identity(1));
      fold_in_warps();
    }
    // The loads are the highest bits of a position, so each batch doubles the first axis.
    for (int count = batch(); count < loads; count *= 2) {
      folded_.placement.registers.push_back(layout::element_count(folded_.placement.shape));
      folded_.placement.shape[0] *= 2;
    }
    folded_.registers.resize(folded_.placement.register_count(), body_.identity(1));
    return reduce(group_, folded_, 0, body_.combiner(), tile::Holders::all, body_.order()).registers[0];
  }

 private:
  int batch() const { return at_most(8, ceil_pow2(body_.schedule().unroll)); }

  void fold_in_warps() {
    const Schedule& schedule = body_.schedule();
    const int width = std::min(schedule.team_size, schedule.warp_size);
    const int warps = schedule.team_size / width;
    const int teams = schedule.group_size / schedule.team_size;
    layout::Dealer dealer({length(pending_) * warps, teams, width});
    dealer.threads(2, width).threads(0, warps).threads(1, teams);
    const tile::Tile part = reduce(group_, {dealer.finish(), std::exchange(pending_, {})}, 2, body_.combiner(),
                                   tile::Holders::first, body_.order());
    folded_.placement = part.placement;
    folded_.registers.insert(folded_.registers.end(), part.registers.begin(), part.registers.end());
  }

  Body& body_;
  tile::Group& group_;
  std::vector<Totals> pending_;
  tile::Tile folded_;
};

/// From this group's total to the row's.
Totals cluster_total(Body& body, tile::Group& group, const Totals& own) {
  const int size = body.schedule().cluster_size;
  const int64_t padded = ceil_pow2(size);
  const Value member = body.builder().thread_id(int32) & (padded - 1);
  const Totals theirs = math::choose(member < size, tile::exchanged_in_cluster(own, size), body.identity(1));
  const tile::Placement placement = layout::Dealer({padded}).threads(0, body.schedule().group_size).finish();
  return reduce(group, {placement, {theirs}}, 0, body.combiner(), tile::Holders::all, body.order()).registers[0];
}

void build_whole_rows(Body& body) {
  const Schedule& schedule = body.schedule();
  tile::Group group(body.builder(), schedule.warp_size);
  const int teams = schedule.group_size / schedule.team_size;
  const int load_size = schedule.team_size * schedule.lanes;
  const Value row_size = body.size(schedule.kept_rank, schedule.rank);
  const auto [block, member] = divide(body.group(), schedule.cluster_size);
  const auto [team, place] = divide(body.builder().thread_id(schedule.index_dtype), schedule.team_size);
  const Value row = teams > 1 ? block * teams + team : block;
  const Value row_exists = teams > 1 ? row < body.size(0, schedule.kept_rank) : Value();
  const std::vector<Value> kept = body.unravel({}, row, schedule.kept_rank);
  const Value first = member * (load_size * schedule.unroll) + place * schedule.lanes;
  const Value left = row_size - first;

  std::vector<Site> sites(schedule.unroll);
  for (int load = 0; load < schedule.unroll; ++load) {
    const Value guard = schedule.ragged ? body.guard(row_exists, left - load * load_size) : tile::both(row_exists, left > load * load_size);
    sites[load] = {body.unravel(kept, first + load * load_size, schedule.rank), load < schedule.whole_loads ? row_exists : guard};
  }

  std::vector<TermValues> values(sites.size());
  for (int pass = 0; pass < body.pass_count(); ++pass) {
    body.begin_pass(pass);
    for (int load = 0; load < schedule.unroll; ++load) body.load(values[load], sites[load]);
    TeamFold team_fold(body, group);
    for (int load = 0; load < schedule.unroll; ++load) {
      Totals leaves = body.leaves(values[load], sites[load]);
      if (!body.has_results()) continue;
      // A row that does not exist stores nothing, so it needs no mask.
      const Site edge = load < schedule.whole_loads ? Site() : sites[load];
      if (schedule.ragged) leaves = body.masked(leaves, edge);
      const Totals total = tile::fold(body.combiner(), tile::lanes_of(leaves));
      team_fold.add(schedule.ragged ? total : body.masked(total, edge));
    }
    if (!body.has_results()) continue;
    const Totals total = team_fold.total();
    body.finish(schedule.cluster_size > 1 ? cluster_total(body, group, total) : total, {kept, row_exists}, body.index(0),
                tile::both(row_exists, first == 0));
  }
}

constexpr Strategy whole_rows{"whole rows", build_whole_rows};

/// How many elements of a row a thread can hold, and compute, without spilling registers.
int elements_per_thread(const Problem& problem) {
  const int register_bytes = tune("REGS", 128);
  constexpr int instruction_budget = 2048;
  int widest = totals_size(problem.program) / pass_count(problem.program);
  int streams = 0;
  for (const Term& term : problem.program) {
    if (term.stage != Stage::element) continue;
    widest = std::max({widest, 4, itemsize(term.dtype)});
    if (term.kind != Term::Kind::load) continue;
    const Strides& strides = problem.ports[term.slot].strides;
    streams += strides.back() != 0 && (strides[problem.kept_rank - 1] != 0 || problem.kept_size() == 1) ? 1 : 0;
  }
  const int fitting = register_bytes / widest / std::clamp(streams, 1, 2);
  return static_cast<int>(floor_pow2(std::max(std::min(fitting, instruction_budget / cost(problem.program)), 1)));
}

}  // namespace

std::optional<Choice> choose_gpu_whole_rows(const Problem& problem, const Target& target) {
  const int64_t row_size = problem.reduced_size();
  const int axis = problem.rank() - 1;
  int lanes = lanes_within_run(problem, access_lanes(problem.program, target));
  while (tune("ALIGN", 1) && lanes > 1 && !stores_align(problem, axis, lanes)) lanes /= 2;
  const int64_t vectors = ceil_div(row_size, lanes);
  const int most_loads = std::max(elements_per_thread(problem) / lanes, 1);

  // A team reads whole cache lines, where the row has as much.
  const int64_t least_team = std::min<int64_t>({std::max(tune("LEAST", 32) / lanes, 8), ceil_pow2(vectors), target.max_group_size});
  int64_t team_size = std::max(ceil_pow2(ceil_div(vectors, most_loads)), least_team);
  // Several groups on a multiprocessor hide each other's waits, which one large group cannot.
  const int largest_cluster = spreads(problem.program) && target.max_cluster_size > 1 ? tune("CL", 8) : 1;
  const int64_t largest_team = std::min(tune("SOLO", 512), target.max_group_size);
  int64_t members = 1;
  if (team_size > largest_team && largest_cluster > 1) {
    members = std::min<int64_t>(largest_cluster, team_size / std::min(tune("GANG", 256), target.max_group_size));
    team_size /= members;
  }
  if (team_size > target.max_group_size || (members > 1 && members > std::min<int64_t>(team_size, target.warp_size))) return std::nullopt;

  // Sizes share a kernel for each eighth of what a thread can hold.
  const int64_t needed_loads = members > 1 ? most_loads : ceil_div(vectors, team_size);
  const int64_t loads = round_up(needed_loads, ceil_div(ceil_pow2(needed_loads), 8));
  const int64_t segment = lanes * team_size * ceil_pow2(loads);
  const bool is_exact = members > 1 ? row_size % segment == 0 : row_size == lanes * team_size * loads;
  const int64_t whole_loads = is_exact ? loads : members > 1 ? 0 : loads - ceil_div(ceil_pow2(needed_loads), 8);
  const int group_size = static_cast<int>(std::max<int64_t>(team_size, std::min(target.max_group_size, tune("GROUP", 128))));
  const int64_t groups = ceil_div(problem.kept_size(), group_size / team_size) * ceil_div(row_size, segment);
  return Choice{.schedule = {.strategy = &whole_rows,
                             .axis = axis,
                             .lanes = lanes,
                             .ragged = row_size % lanes != 0,
                             .group_size = group_size,
                             .warp_size = std::min(target.warp_size, group_size),
                             .unroll = static_cast<int>(loads),
                             .team_size = static_cast<int>(team_size),
                             .whole_loads = static_cast<int>(whole_loads),
                             .cluster_size = static_cast<int>(ceil_div(row_size, segment))},
                .groups = groups};
}

}  // namespace isobit::kernels
