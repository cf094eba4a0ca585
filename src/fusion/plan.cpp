#include "fusion/plan.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

#include "base/key.h"
#include "fusion/body.h"
#include "fusion/matmul/matmul.h"
#include "fusion/schedule.h"

namespace isobit::fusion {
namespace {

/// Each needs a tile of scratch memory, or a square of registers.
constexpr int most_transposed_operands = 4;
constexpr int64_t least_tile_side = 8;

/// How many of the element terms' accesses are contiguous along an axis, and move along `other` too. A gather may
/// do so by its offsets.
int contiguous_accesses(const Problem& problem, int axis, int other) {
  return static_cast<int>(std::ranges::count_if(problem.terms, [&](const Term& term) {
    return term.touches_memory() && term.stage == Stage::element &&
           std::abs(problem.ports[term.slot].strides[axis]) == 1 &&
           (problem.ports[term.slot].strides[other] != 0 || term.kind == Term::Kind::gather);
  }));
}

/// The axis in [first, last) with the most contiguous accesses; the later on a tie.
int most_contiguous_axis(const Problem& problem, int first, int last) {
  int best = last - 1;
  for (int axis = last - 2; axis >= first; --axis) {
    if (contiguous_accesses(problem, axis, axis) > contiguous_accesses(problem, best, best)) best = axis;
  }
  return best;
}

bool is_transposed(const Problem& problem, const Term& term, int along) {
  if (term.kind != Term::Kind::load || is_complex(term.dtype)) return false;
  const Strides& strides = problem.ports[term.slot].strides;
  return strides[along] == 1 && std::abs(strides.back()) > 1;
}

Choice choose_map(Problem& problem, const Target& target) {
  const bool is_gpu = target.is_gpu();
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
  // What is the same all along a row or a column stays in the caches, whichever way the lanes run.
  if (problem.shape[reduced] == 1) return contiguous_accesses(problem, kept, kept) > 0;
  return contiguous_accesses(problem, kept, reduced) > contiguous_accesses(problem, reduced, kept);
}

Choice choose_reduction(Problem& problem, const Target& target) {
  constexpr int64_t longest_chained_block = 4;
  const bool by_columns = goes_by_columns(problem);
  if (problem.has_chain() && problem.block <= longest_chained_block) return choose_chain(problem, target);
  if (const int axis = most_contiguous_axis(problem, problem.kept_rank, problem.rank());
      !by_columns && axis < problem.rank() - 1) {
    if (std::optional<Choice> choice = choose_transposed_rows(problem, axis, target)) return *std::move(choice);
  }
  if (target.is_gpu()) {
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
  return target.is_gpu() ? choose_gpu_scan(problem, target) : choose_cpu_scan(problem, target);
}

std::optional<Choice> choose_whole_rows(Problem& problem, const Target& target) {
  const bool by_columns = goes_by_columns(problem);
  // A transposed operand needs the tiles of a map.
  const auto wants_tiles = [&](const Term& term) {
    return term.stage == Stage::element && is_transposed(problem, term, problem.kept_rank - 1);
  };
  if (by_columns || problem.has_chain() || std::ranges::any_of(problem.terms, wants_tiles)) return std::nullopt;
  return target.is_gpu() ? choose_gpu_whole_rows(problem, target) : choose_cpu_whole_rows(problem, target);
}

bool fits_32_bits(const Problem& problem, int64_t segments) {
  // Threads past the edge compute indices too, which must not wrap around into range.
  constexpr int64_t part_limit = std::numeric_limits<std::int32_t>::max() - (1 << 21);
  const int64_t limit = std::ranges::any_of(problem.terms, is_complex, &Term::dtype) ? part_limit / 2 : part_limit;
  // A result's port has no stride along the reduced axes, except the one between segments.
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

SmallVector<LaneAccess> classify_ports(const Problem& problem, const Choice& choice, const Target& target) {
  const Schedule& schedule = choice.schedule;
  // A matmul's strategy has classified its operands.
  SmallVector<LaneAccess> classes = schedule.access;
  classes.resize(problem.ports.size());
  int transposed = 0;
  for (const Term& term : problem.terms) {
    const bool is_element = term.stage == Stage::element;
    if (!term.has_port() || (is_element && multiplies(problem.terms))) continue;
    const Port& port = problem.ports[term.slot];
    const int lanes = is_element ? schedule.lanes : schedule.result_lanes;
    // Lone scalar accesses gain nothing from a class, and share more kernels without one.
    if (lanes == 1 && !(is_element && choice.is_unrolled)) continue;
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
    const bool alignment_matters = target.is_gpu() || (schedule.streaming && term.kind == Term::Kind::store);
    access.aligned = alignment_matters && schedule.spacing == 1 &&
                     (wraps ? is_aligned_across_runs(problem, port, lanes) : is_aligned(port, axis, lanes));
    // An aligned border has its seams between vectors.
    if (term.kind == Term::Kind::border)
      access.aligned =
          access.aligned && port.extent % lanes == 0 && (term.border == Border::open || term.border == Border::wrap);
  }
  return classes;
}

Port port_of(const runtime::Tensor& x) { return {x.slot, x.view.offset, x.view.strides}; }

void add_store(Problem& problem, int id, const runtime::Tensor& to) {
  problem.add({.kind = Term::Kind::store, .dtype = to.dtype, .operands = {id, -1, -1}}, port_of(to));
}

int add_zeros(runtime::Plan& plan, int64_t words) {
  const runtime::Tensor zeros = plan.temporary({words}, uint64);
  Problem fill{.shape = {words}, .kept_rank = 1};
  add_store(fill, fill.add({.kind = Term::Kind::scalar, .dtype = uint64}, Constant()), zeros);
  plan_problem(plan, std::move(fill));
  return zeros.slot;
}

/// Uses the problem up.
void add_launch(runtime::Plan& plan, Problem& problem, Choice choice) {
  Schedule& schedule = choice.schedule;
  const bool is_gpu = plan.target.is_gpu();
  schedule.kept_rank = problem.kept_rank;
  schedule.rank = problem.rank();
  // 64-bit indices cost a CPU nothing.
  schedule.index_dtype = is_gpu && fits_32_bits(problem, choice.segments(problem)) ? int32 : int64;
  if (is_gpu && problem.block > 0 && problem.rank() == problem.kept_rank + 1)
    schedule.fixed_size = problem.shape.back();
  schedule.access = classify_ports(problem, choice, plan.target);

  runtime::Launch& launch = choice.launch;
  launch.groups = choice.groups;
  launch.group_size = schedule.group_size;
  // The loops and addresses cost something too, and more so the shuffles of a tree.
  const int overhead = reduces(problem.terms) && !multiplies(problem.terms) ? 18 : 8;
  launch.work = static_cast<double>(layout::element_count(problem.shape)) * (cost(problem.terms) + overhead);
  launch.strategy = choice.strategy.name;
  launch.lanes = schedule.lanes;
  launch.index_dtype = schedule.index_dtype;

  FusedKernel kernel{std::move(problem.terms), std::move(schedule), launch.pass_each(problem.shape)};
  kernel.is_gpu = is_gpu;
  for (const Term& term : kernel.terms) {
    FusedKernel::TermArguments& own = kernel.by_term.emplace_back();
    if (term.kind == Term::Kind::scalar) {
      const auto [bits, varying] = problem.scalars[term.slot];
      if (varying >= 0) launch.varying.push_back({length(launch.arguments), varying, term.dtype});
      own.offset = launch.pass(bits);
    }
    if (!term.has_port()) continue;
    const Port& port = problem.ports[term.slot];
    own = {.offset = launch.pass(port.offset), .strides = launch.pass_each(port.strides)};
    if (term.has_borders()) own.border_strides = launch.pass_each(std::span(port.border_strides).first(term.arity()));
    if (term.has_borders() || term.kind == Term::Kind::border) own.extent = launch.pass(port.extent);
    if (term.touches_memory())
      own.memory = launch.use(port.buffer, term.dtype, term.kind == Term::Kind::store, problem.elements_touched(term));
  }
  if (choice.mailbox_words > 0) kernel.mailbox = launch.use(add_zeros(plan, choice.mailbox_words), uint64, true, 0);
  launch.key = std::move(choice.strategy.key);
  launch.key.reserve(launch.key.size() + 2 * sizeof(Term) * (kernel.terms.size() + 1));
  append_key(launch.key, kernel);
  launch.build = [kernel = std::move(kernel), build = std::move(choice.strategy.build)](const runtime::Launch& own) {
    Body body(kernel, own);
    build(body);
    return body.builder().finish();
  };
  plan.launches.push_back(std::move(launch));
}

/// Cuts a problem until each part is one launch.
void add_parts(runtime::Plan& plan, Problem problem) {
  const Target& target = plan.target;
  problem.merge_axes();
  if (!reduces(problem.terms)) return add_launch(plan, problem, choose_map(problem, target));
  if (scans(problem.terms)) {
    Choice choice = choose_scan(problem, target);
    if (choice.segments(problem) > 1) {
      for (Problem& earlier : split_off_carries(problem, choice, plan)) add_parts(plan, std::move(earlier));
    }
    return add_launch(plan, problem, std::move(choice));
  }
  if (spreads(problem.terms)) {
    if (std::optional<Choice> choice = choose_whole_rows(problem, target))
      return add_launch(plan, problem, std::move(*choice));
    Problem rest = split_off_later_passes(problem, plan);
    add_parts(plan, std::move(problem));
    return add_parts(plan, std::move(rest));
  }
  if (multiplies(problem.terms)) {
    for (Problem& copy : prepare_matmul(problem, plan)) add_parts(plan, std::move(copy));
  }
  if (problem.longest_chain > 0 && problem.reduced_size() > problem.longest_chain) {
    // This cut comes before the choice, since a tensor strategy makes room for what its kernel stores.
    Problem rest = split_off_rest(problem, {.schedule = {}, .segment_size = problem.longest_chain}, plan);
    add_launch(plan, problem, choose_matmul(problem, target));
    return add_parts(plan, std::move(rest));
  }
  Choice choice = multiplies(problem.terms) ? choose_matmul(problem, target) : choose_reduction(problem, target);
  if (choice.strategy.name == "bulk matmul" && problem.grouping.axis == Grouping::Axis::none) {
    if (std::optional<Problem> epilogue = split_off_epilogue(problem, plan)) {
      add_parts(plan, std::move(problem));
      return add_parts(plan, *std::move(epilogue));
    }
  }
  if (choice.segments(problem) == 1) return add_launch(plan, problem, std::move(choice));
  Problem rest = split_off_rest(problem, choice, plan);
  add_launch(plan, problem, std::move(choice));
  add_parts(plan, std::move(rest));
}

}  // namespace

void plan_problem(runtime::Plan& plan, Problem problem) {
  problem.gather_as_bits();
  add_parts(plan, std::move(problem));
}

runtime::Tensor packed(runtime::Plan& plan, const runtime::Tensor& x) {
  if (x.view.is_row_major() && x.view.offset == 0) return x;
  runtime::Tensor copy = plan.temporary(x.view.shape, x.dtype);
  Problem problem{.shape = x.view.shape, .kept_rank = x.view.rank()};
  add_store(problem, problem.add({.kind = Term::Kind::load, .dtype = x.dtype}, port_of(x)), copy);
  plan_problem(plan, std::move(problem));
  return copy;
}

void plan_running_sums(runtime::Plan& plan, const runtime::Tensor& counts, const runtime::Tensor& sums) {
  Problem problem{.shape = counts.view.shape};
  const int count = problem.add({.kind = Term::Kind::load, .dtype = counts.dtype}, port_of(counts));
  const Term scan{
      .kind = Term::Kind::scan, .dtype = sums.dtype, .operands = {count, -1, -1}, .reduction = &math::sum_reduction};
  add_store(problem, problem.add(scan), sums);
  plan_problem(plan, std::move(problem));
}

}  // namespace isobit::fusion
