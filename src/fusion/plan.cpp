#include "fusion/plan.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <utility>

#include "base/key.h"
#include "fusion/body.h"
#include "fusion/matmul/matmul.h"
#include "fusion/splits.h"

namespace isobit::fusion {
namespace {

/// Each needs a tile of scratch memory, or a square of registers.
constexpr int most_transposed_operands = 4;
constexpr int64_t least_tile_side = 8;

/// How many of the element terms' accesses are contiguous along an axis.
int contiguous_accesses(const Problem& problem, int axis) {
  return static_cast<int>(std::ranges::count_if(problem.terms, [&](const Term& term) {
    return term.touches_memory() && term.stage == Stage::element &&
           std::abs(problem.ports[term.slot].strides[axis]) == 1;
  }));
}

/// The axis in [first, last) with the most contiguous accesses; the later on a tie.
int most_contiguous_axis(const Problem& problem, int first, int last) {
  int best = last - 1;
  for (int axis = last - 2; axis >= first; --axis) {
    if (contiguous_accesses(problem, axis) > contiguous_accesses(problem, best)) best = axis;
  }
  return best;
}

bool is_transposed(const Problem& problem, const Term& term, int along) {
  if (term.kind != Term::Kind::load || is_complex(term.dtype)) return false;
  const Strides& strides = problem.ports[term.slot].strides;
  return strides[along] == 1 && std::abs(strides.back()) > 1;
}

Choice choose_map(Problem& problem, const Target& target) {
  const bool is_gpu = target.family == Target::Family::gpu;
  const int last = problem.rank() - 1;
  for (int axis = last - 1; axis >= 0 && problem.shape[last] >= least_tile_side; --axis) {
    const auto wants_tiles = [&](const Term& term) { return is_transposed(problem, term, axis); };
    if (problem.shape[axis] < least_tile_side || std::ranges::none_of(problem.terms, wants_tiles)) continue;
    problem.move_axis(axis, last - 1);
    return is_gpu ? choose_gpu_tiles(problem, target) : choose_cpu_tiles(problem, target);
  }
  return is_gpu ? choose_gpu_map(problem, target) : choose_cpu_map(problem, target);
}

/// Puts the most contiguous kept axis last. Returns whether lanes should run along it, and not along the rows.
bool goes_by_columns(Problem& problem) {
  const int kept = problem.kept_rank - 1;
  const int reduced = problem.rank() - 1;
  problem.move_axis(most_contiguous_axis(problem, 0, kept + 1), kept);
  if (std::ranges::none_of(problem.terms, order_shows))
    problem.move_axis(most_contiguous_axis(problem, kept + 1, reduced + 1), reduced);
  return contiguous_accesses(problem, kept) > contiguous_accesses(problem, reduced);
}

Choice choose_reduction(Problem& problem, const Target& target) {
  constexpr int64_t longest_chained_block = 4;
  const bool by_columns = goes_by_columns(problem);
  if (problem.has_chain() && problem.block <= longest_chained_block) return choose_chain(problem, target);
  if (target.family == Target::Family::gpu) {
    if (by_columns) return choose_gpu_columns(problem, target);
    const Choice rows = choose_gpu_rows(problem, target);
    // A second segment may be nearly empty. And the inner tree takes one launch until it has a chain.
    const bool wants_one_launch =
        !problem.has_chain() && rows.segments(problem) > 1 && (problem.block > 0 || rows.segments(problem) == 2);
    return wants_one_launch ? choose_gpu_whole_rows(problem, target).value_or(rows) : rows;
  }
  // Rows this short would leave most lanes empty, so gathering a lane from each row does better.
  const bool rows_are_tiny = problem.shape.back() < 4 && problem.shape[problem.kept_rank - 1] >= 4;
  return by_columns || rows_are_tiny ? choose_cpu_columns(problem, target) : choose_cpu_rows(problem, target);
}

Choice choose_scan(Problem& problem, const Target& target) {
  if (goes_by_columns(problem)) return choose_column_scan(problem, target);
  return target.family == Target::Family::gpu ? choose_gpu_scan(problem, target) : choose_cpu_scan(problem, target);
}

std::optional<Choice> choose_whole_rows(Problem& problem, const Target& target) {
  const bool by_columns = goes_by_columns(problem);
  // A transposed operand needs the tiles of a map.
  const auto wants_tiles = [&](const Term& term) {
    return term.stage == Stage::element && is_transposed(problem, term, problem.kept_rank - 1);
  };
  if (by_columns || problem.has_chain() || std::ranges::any_of(problem.terms, wants_tiles)) return std::nullopt;
  return target.family == Target::Family::gpu ? choose_gpu_whole_rows(problem, target)
                                              : choose_cpu_whole_rows(problem, target);
}

bool fits_32_bits(const Problem& problem, int64_t segments) {
  // Threads past the edge compute indices too, which must not wrap around into range.
  constexpr int64_t part_limit = std::numeric_limits<std::int32_t>::max() - (1 << 21);
  const int64_t limit = std::ranges::any_of(problem.terms, is_complex, &Term::dtype) ? part_limit / 2 : part_limit;
  // A result's port has no stride along the reduced axes, but for that of its segments.
  Shape of_results = problem.shape;
  if (problem.rank() > problem.kept_rank) of_results.back() = segments;
  const auto fits = [&](const Term& term) {
    if (!term.has_port()) return true;
    const Port& port = problem.ports[term.slot];
    const bool is_result = term.stage == Stage::result && multiplies(problem.terms);
    return layout::View{is_result ? of_results : problem.shape, port.strides, port.offset}.last_position() +
               port.offsets.furthest <
           limit;
  };
  const int64_t counted = multiplies(problem.terms) ? std::max(problem.kept_size() * segments, problem.reduced_size())
                                                    : layout::element_count(problem.shape);
  return counted < limit && std::ranges::all_of(problem.terms, fits);
}

SmallVector<LaneAccess> classify_ports(const Problem& problem, const Schedule& schedule, const Target& target) {
  // A product's strategy has classified its factors.
  SmallVector<LaneAccess> classes = schedule.access;
  classes.resize(problem.ports.size());
  int transposed = 0;
  for (const Term& term : problem.terms) {
    const bool is_element = term.stage == Stage::element;
    if (!term.has_port() || (is_element && multiplies(problem.terms))) continue;
    const Port& port = problem.ports[term.slot];
    const int lanes = is_element ? schedule.lanes : schedule.result_lanes;
    // Lone scalar accesses gain nothing from a class, and share more kernels without one.
    if (lanes == 1 && (!is_element || schedule.unroll == 1 || schedule.rounds > 1)) continue;
    LaneAccess& access = classes[term.slot];
    int axis = is_element ? schedule.axis : problem.kept_rank - 1;
    const bool wraps = schedule.wraps && is_element;
    if (wraps && !walks_as_one(problem, port)) {
      access.step = LaneStep::wrapping;
    } else if (schedule.tiled && is_transposed(problem, term, axis - 1) && transposed < most_transposed_operands) {
      access.step = LaneStep::across;
      ++transposed;
      --axis;
    } else if (port.strides[axis] == 1) {
      access.step = LaneStep::unit;
    } else if (port.strides[axis] == 0 && term.kind != Term::Kind::store) {
      access.step = LaneStep::none;
    }
    const bool alignment_matters =
        target.family == Target::Family::gpu || (schedule.streaming && term.kind == Term::Kind::store);
    access.aligned = alignment_matters && schedule.spacing == 1 &&
                     (wraps ? is_aligned_across_runs(problem, port, lanes) : is_aligned(port, axis, lanes));
  }
  return classes;
}

Launch make_launch(Problem problem, Choice choice, const Target& target) {
  Schedule& schedule = choice.schedule;
  schedule.kept_rank = problem.kept_rank;
  schedule.rank = problem.rank();
  // 64-bit indices cost a CPU nothing.
  schedule.index_dtype =
      target.family == Target::Family::gpu && fits_32_bits(problem, choice.segments(problem)) ? int32 : int64;
  const bool has_one_run = problem.rank() == problem.kept_rank + 1;
  if (target.family == Target::Family::gpu && problem.block > 0 && has_one_run)
    schedule.fixed_size = problem.shape.back();
  schedule.access = classify_ports(problem, schedule, target);

  SmallVector<BufferArgument> buffers;
  for (const Term& term : problem.terms) {
    if (!term.touches_memory()) continue;
    buffers.push_back({problem.ports[term.slot].buffer, term.kind == Term::Kind::store,
                       problem.elements_touched(term) * itemsize(term.dtype)});
  }
  std::vector<uint64_t> words = launch_words(problem, choice.parameters);
  const double work = static_cast<double>(layout::element_count(problem.shape)) * cost(problem.terms);
  return {std::move(problem.terms), std::move(schedule), choice.groups, std::move(buffers), std::move(words), work};
}

/// Cuts problems until each part is one launch.
class Planner {
 public:
  Planner(const Target& target, int buffer_count) : target_(target), temporaries_{buffer_count} {}

  Plan finish() { return {std::move(launches_), std::move(temporaries_.bytes)}; }

  void add(Problem problem) {
    problem.merge_axes();
    if (!reduces(problem.terms)) return launch(problem, choose_map(problem, target_));
    if (scans(problem.terms)) return add_scan(problem);
    if (spreads(problem.terms)) return add_passes(problem);
    const Choice choice =
        multiplies(problem.terms) ? choose_product(problem, target_) : choose_reduction(problem, target_);
    if (choice.segments(problem) == 1) return launch(problem, choice);
    Problem rest = split_off_rest(problem, choice, temporaries_);
    launch(problem, choice);
    add(std::move(rest));
  }

 private:
  void add_scan(Problem& problem) {
    const Choice choice = choose_scan(problem, target_);
    if (choice.segments(problem) > 1) {
      for (Problem& earlier : split_off_carries(problem, choice, temporaries_)) add(std::move(earlier));
    }
    launch(problem, choice);
  }

  void add_passes(Problem& problem) {
    if (const std::optional<Choice> choice = choose_whole_rows(problem, target_)) return launch(problem, *choice);
    Problem rest = split_off_later_passes(problem, temporaries_);
    add(std::move(problem));
    add(std::move(rest));
  }

  /// Uses the problem up.
  void launch(Problem& problem, Choice choice) {
    const int mailbox = choice.mailbox_words > 0 ? add_zeros(choice.mailbox_words) : -1;
    launches_.push_back(make_launch(std::move(problem), std::move(choice), target_));
    if (mailbox >= 0) launches_.back().buffers.push_back({mailbox, true, 0});
  }

  int add_zeros(int64_t words) {
    const int buffer = temporaries_.add(words, uint64);
    Problem fill{.shape = {words}, .kept_rank = 1};
    const int zero = fill.add({.kind = Term::Kind::scalar, .dtype = uint64}, uint64_t{0});
    fill.add({.kind = Term::Kind::store, .dtype = uint64, .operands = {zero, -1, -1}}, {buffer, 0, {1}});
    add(std::move(fill));
    return buffer;
  }

  const Target& target_;
  Temporaries temporaries_;
  std::vector<Launch> launches_;
};

}  // namespace

std::string Launch::key() const {
  const Schedule& s = schedule;
  std::string key;
  key.reserve(96 + terms.size() * sizeof(Term));
  append_bytes(key, s.strategy, s.index_dtype, s.kept_rank, s.rank, s.axis, s.lanes, s.result_lanes, s.spacing,
               s.ragged, s.wraps, s.is_cut, s.tiled, s.streaming, s.group_size, s.warp_size, s.unroll, s.rounds,
               s.team_size, s.team_rows, s.whole_loads, s.cluster_size, s.look_back_digits, s.fixed_size);
  if (const Blocking& b = s.blocking; multiplies(terms))
    append_bytes(key, b.tile_rows, b.tile_columns, b.rows, b.columns, b.depth, b.slices, b.levels, b.is_pairwise,
                 b.is_dynamic);
  for (const Term& term : terms) {
    append_bytes(key, term.kind, term.dtype, term.stage, term.slot, term.operands, term.op, term.reduction);
    if (term.has_port()) append_bytes(key, s.access[term.slot].step, s.access[term.slot].aligned);
  }
  return key;
}

ir::Kernel Launch::build() const {
  Body body(terms, schedule);
  schedule.strategy->build(body);
  // The launch passes every word, also those that this strategy has no use for.
  body.builder().argument(length(words) - 1, uint64);
  return body.builder().finish();
}

Plan plan(Problem problem, const Target& target) {
  problem.gather_as_bits();
  Planner planner(target, problem.buffer_count);
  planner.add(std::move(problem));
  return planner.finish();
}

}  // namespace isobit::fusion
