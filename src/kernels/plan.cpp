#include "kernels/plan.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <utility>

#include "kernels/body.h"

namespace isobit::kernels {
namespace {

/// Each needs a tile of scratch memory, or a square of registers.
constexpr int most_transposed_operands = 4;
constexpr int64_t least_tile_side = 8;

/// How many of the element terms' accesses are contiguous along an axis.
int contiguous_accesses(const Problem& problem, int axis) {
  return static_cast<int>(std::ranges::count_if(problem.program, [&](const Term& term) {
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
    if (problem.shape[axis] < least_tile_side || std::ranges::none_of(problem.program, wants_tiles)) continue;
    problem.move_axis(axis, last - 1);
    return is_gpu ? choose_gpu_tiles(problem, target) : choose_cpu_tiles(problem, target);
  }
  return is_gpu ? choose_gpu_map(problem, target) : choose_cpu_map(problem, target);
}

bool order_shows(const Program& program) {
  return std::ranges::any_of(program, [](const Term& term) {
    return term.kind == Term::Kind::reduce && term.reduction->rounds && is_inexact(term.dtype);
  });
}

Choice choose_reduction(Problem& problem, const Target& target) {
  const int kept = problem.kept_rank - 1;
  const int reduced = problem.rank() - 1;
  problem.move_axis(most_contiguous_axis(problem, 0, kept + 1), kept);
  if (!order_shows(problem.program)) problem.move_axis(most_contiguous_axis(problem, kept + 1, reduced + 1), reduced);

  const int along_rows = contiguous_accesses(problem, reduced);
  const int along_results = contiguous_accesses(problem, kept);
  const bool by_columns = along_results > along_rows;
  if (target.family == Target::Family::gpu) {
    return by_columns ? choose_gpu_columns(problem, target) : choose_gpu_rows(problem, target);
  }
  // Rows this short would leave most lanes empty, so gathering a lane from each row does better.
  const bool rows_are_tiny = problem.shape[reduced] < 4 && problem.shape[kept] >= 4;
  return by_columns || rows_are_tiny ? choose_cpu_columns(problem, target) : choose_cpu_rows(problem, target);
}

/// Makes `problem` store each segment's totals in place of its results. Returns the problem that reduces those.
Problem split_off_rest(Problem& problem, const Choice& choice, SmallVector<int64_t>& temporaries) {
  // Lay the totals out so that this launch writes them, and the next reads them, contiguously.
  const bool segments_are_inner = choice.schedule.axis >= problem.kept_rank;
  const Shape kept(problem.shape.begin(), problem.shape.begin() + problem.kept_rank);
  Strides strides = layout::row_major_strides(kept);
  for (int64_t& stride : strides) stride *= segments_are_inner ? choice.segments : 1;
  strides.resize(problem.rank(), 0);
  strides.back() = segments_are_inner ? 1 : problem.kept_size();

  Problem rest{.shape = kept, .kept_rank = problem.kept_rank, .buffer_count = problem.buffer_count};
  rest.shape.resize(problem.rank(), 1);
  rest.shape.back() = choice.segments;
  const int count = length(problem.program);
  SmallVector<int> renamed(count);
  for (int id = 0; id < count; ++id) {
    const Term term = problem.program[id];
    if (term.stage == Stage::element) continue;
    if (term.kind == Term::Kind::reduce) {
      const Port totals{rest.buffer_count++, 0, strides};
      temporaries.push_back(problem.kept_size() * choice.segments * itemsize(term.dtype));
      problem.add({.kind = Term::Kind::store, .dtype = term.dtype, .stage = Stage::result, .operands = {id, -1, -1}},
                  totals);
      renamed[term.operands[0]] = rest.add({.kind = Term::Kind::load, .dtype = term.dtype}, totals);
    }
    renamed[id] = rest.copy_term(problem, id, renamed);
  }
  problem.keep_stores([&](int id) { return id >= count || problem.program[id].stage == Stage::element; });
  return rest;
}

bool fits_32_bits(const Problem& problem) {
  // Threads past the edge compute indices too, which must not wrap around into range.
  constexpr int64_t part_limit = std::numeric_limits<std::int32_t>::max() - (1 << 21);
  const int64_t limit = std::ranges::any_of(problem.program, is_complex, &Term::dtype) ? part_limit / 2 : part_limit;
  const auto fits = [&](const Port& port) {
    return layout::View{problem.shape, port.strides, port.offset}.last_position() < limit;
  };
  return layout::element_count(problem.shape) < limit && std::ranges::all_of(problem.ports, fits);
}

SmallVector<Access> classify_ports(const Problem& problem, const Schedule& schedule, const Target& target) {
  SmallVector<Access> classes(problem.ports.size());
  int transposed = 0;
  for (const Term& term : problem.program) {
    if (!term.has_port()) continue;
    const Port& port = problem.ports[term.slot];
    const bool is_element = term.stage == Stage::element;
    const int lanes = is_element ? schedule.lanes : schedule.result_lanes;
    // Scalar accesses gain nothing from a class, and share more kernels without one.
    if (lanes == 1) continue;
    Access& access = classes[term.slot];
    int axis = is_element ? schedule.axis : problem.kept_rank - 1;
    if (schedule.tiled && is_transposed(problem, term, axis - 1) && transposed < most_transposed_operands) {
      access.step = Step::across;
      ++transposed;
      --axis;
    } else if (port.strides[axis] == 1) {
      access.step = Step::unit;
    } else if (port.strides[axis] == 0 && term.kind != Term::Kind::store) {
      access.step = Step::none;
    }
    const bool alignment_matters =
        target.family == Target::Family::gpu || (schedule.streaming && term.kind == Term::Kind::store);
    access.aligned = alignment_matters && is_aligned(port, axis, lanes);
  }
  return classes;
}

Launch make_launch(Problem problem, Choice choice, const Target& target) {
  Schedule& schedule = choice.schedule;
  schedule.kept_rank = problem.kept_rank;
  schedule.rank = problem.rank();
  // 64-bit indices cost a CPU nothing.
  schedule.index_dtype = target.family == Target::Family::gpu && fits_32_bits(problem) ? int32 : int64;
  schedule.access = classify_ports(problem, schedule, target);

  SmallVector<BufferArgument> buffers;
  for (const Term& term : problem.program) {
    if (term.touches_memory()) buffers.push_back({problem.ports[term.slot].buffer, term.kind == Term::Kind::store});
  }
  std::vector<uint64_t> words = launch_words(problem, choice.parameters);
  const double work = static_cast<double>(layout::element_count(problem.shape)) * cost(problem.program);
  return {std::move(problem.program), std::move(schedule), choice.groups, std::move(buffers), std::move(words), work};
}

void append_bytes(std::string& key, const auto&... fields) {
  std::array<char, (sizeof fields + ...)> bytes;
  char* next = bytes.data();
  ((next = std::copy_n(reinterpret_cast<const char*>(&fields), sizeof fields, next)), ...);
  key.append(bytes.data(), bytes.size());
}

}  // namespace

std::string Launch::key() const {
  const Schedule& s = schedule;
  std::string key;
  key.reserve(64 + program.size() * sizeof(Term));
  append_bytes(key, s.strategy, s.index_dtype, s.kept_rank, s.rank, s.axis, s.lanes, s.result_lanes, s.ragged, s.tiled,
               s.streaming, s.group_size, s.warp_size, s.unroll, s.rounds, s.team_size, s.team_rows);
  for (const Term& term : program) {
    append_bytes(key, term.kind, term.dtype, term.stage, term.operands, term.op, term.reduction);
    if (term.has_port()) append_bytes(key, s.access[term.slot].step, s.access[term.slot].aligned);
  }
  return key;
}

ir::Kernel Launch::build() const {
  Body body(program, schedule);
  schedule.strategy->build(body);
  // The launch passes every word, also those that this strategy has no use for.
  body.builder().argument(length(words) - 1, uint64);
  return body.builder().finish();
}

Plan plan(Problem problem, const Target& target) {
  Plan result;
  for (;;) {
    problem.merge_axes();
    Choice choice = reduces(problem.program) ? choose_reduction(problem, target) : choose_map(problem, target);
    const bool is_last = choice.segments == 1;
    Problem rest = is_last ? Problem() : split_off_rest(problem, choice, result.temporaries);
    result.launches.push_back(make_launch(std::exchange(problem, std::move(rest)), std::move(choice), target));
    if (is_last) return result;
  }
}

}  // namespace isobit::kernels
