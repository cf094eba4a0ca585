#include "kernels/schedule.h"

#include <algorithm>

#include "tile/words.h"

namespace isobit::kernels {
namespace {

int sum_over_fields(const Program& program, int (*measure)(DType)) {
  int sum = 0;
  for (const Term& term : program) {
    for (int field = 0; term.reduction != nullptr && field < term.arity(); ++field)
      sum += measure(program[term.operands[field]].dtype);
  }
  return sum;
}

int first_walked_axis(const Problem& problem) { return problem.kept_rank < problem.rank() ? problem.kept_rank : 0; }

}  // namespace

int register_lanes(const Program& program, const Target& target) {
  // A reduction masks its leaves by comparing 32-bit lane numbers.
  int widest = reduces(program) ? 4 : 1;
  for (const Term& term : program) widest = std::max(widest, itemsize(widened(part_dtype(term.dtype))));
  return target.vector_bytes / widest;
}

int access_lanes(const Program& program, const Target& target) {
  int widest = 1;
  for (const Term& term : program) {
    if (term.touches_memory() && term.stage == Stage::element) widest = std::max(widest, itemsize(term.dtype));
  }
  return target.vector_bytes / widest;
}

int lanes_within_run(const Problem& problem, int lanes) {
  const int64_t run = problem.shape.back();
  return static_cast<int>(
      std::min<int64_t>(lanes, problem.rank() - problem.kept_rank == 1 ? ceil_pow2(run) : run & -run));
}

int totals_size(const Program& program) { return sum_over_fields(program, itemsize); }

int totals_words(const Program& program) { return sum_over_fields(program, tile::words_of); }

bool order_shows(const Term& term) {
  return term.reduction != nullptr && term.reduction->rounds && is_inexact(term.dtype);
}

bool is_aligned(const Port& port, int axis, int lanes) {
  for (int other = 0; other < length(port.strides); ++other) {
    if (other != axis && port.strides[other] % lanes != 0) return false;
  }
  return port.strides[axis] == 1 && port.offset % lanes == 0 && port.jumps.unit % lanes == 0;
}

bool stores_align(const Problem& problem, int axis, int lanes) {
  return std::ranges::all_of(problem.program, [&](const Term& term) {
    return term.kind != Term::Kind::store || term.stage == Stage::result ||
           is_aligned(problem.ports[term.slot], axis, lanes);
  });
}

bool walks_as_one(const Problem& problem, const Port& port) {
  for (int axis = first_walked_axis(problem) + 1; axis < problem.rank(); ++axis) {
    if (port.strides[axis - 1] != problem.shape[axis] * port.strides[axis]) return false;
  }
  return true;
}

bool is_aligned_across_runs(const Problem& problem, const Port& port, int lanes) {
  const auto outer = std::span(port.strides).first(first_walked_axis(problem));
  return walks_as_one(problem, port) && port.strides.back() == 1 && port.offset % lanes == 0 &&
         std::ranges::all_of(outer, [&](int64_t stride) { return stride % lanes == 0; });
}

bool can_wrap(const Problem& problem, int lanes) {
  const auto follows = [&](const Term& term) {
    if (!term.has_port() || term.stage == Stage::result) return true;
    const Port& port = problem.ports[term.slot];
    if (term.kind == Term::Kind::store) return is_aligned_across_runs(problem, port, lanes);
    return term.kind != Term::Kind::gather &&
           (walks_as_one(problem, port) || (term.kind == Term::Kind::load && !is_complex(term.dtype)));
  };
  return problem.rank() > first_walked_axis(problem) + 1 && problem.shape.back() >= lanes &&
         std::ranges::all_of(problem.program, follows);
}

int64_t cpu_group_elements_of(const Program& program) {
  constexpr int64_t instructions = 16 * cpu_group_elements;
  return floor_pow2(std::clamp(instructions / std::max(cost(program), 1), cpu_group_elements / 8, cpu_group_elements));
}

bool exceeds_caches(const Problem& problem) {
  int64_t bytes = 0;
  for (const Term& term : problem.program) {
    if (term.touches_memory()) bytes += std::min(problem.elements_touched(term), cache_bytes) * itemsize(term.dtype);
  }
  return bytes > cache_bytes;
}

}  // namespace isobit::kernels
