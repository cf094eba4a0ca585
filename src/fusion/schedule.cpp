#include "fusion/schedule.h"

#include <algorithm>

#include "block/messages.h"

namespace isobit::fusion {
namespace {

int sum_over_fields(const Terms& terms, int (*measure)(DType)) {
  int sum = 0;
  for (const Term& term : terms) {
    for (int field = 0; term.reduction != nullptr && field < term.arity(); ++field)
      sum += measure(terms[term.operands[field]].dtype);
  }
  return sum;
}

int first_walked_axis(const Problem& problem) { return problem.kept_rank < problem.rank() ? problem.kept_rank : 0; }

}  // namespace

int register_lanes(const Terms& terms, const Target& target) {
  // A reduction masks its leaves by comparing 32-bit lane numbers.
  int widest = reduces(terms) ? 4 : 1;
  for (const Term& term : terms) widest = std::max(widest, itemsize(widened(part_dtype(term.dtype))));
  return target.vector_bytes / widest;
}

int access_lanes(const Terms& terms, const Target& target) {
  int widest = 1;
  for (const Term& term : terms) {
    if (term.touches_memory() && term.stage == Stage::element) widest = std::max(widest, itemsize(term.dtype));
  }
  return target.vector_bytes / widest;
}

int access_lanes(const Problem& problem, int axis, const Target& target) {
  Terms streamed;
  const Terms varying = problem.along(axis);
  std::ranges::copy_if(varying, std::back_inserter(streamed), [&](const Term& term) {
    return term.kind != Term::Kind::load || problem.elements_touched(term) == layout::element_count(problem.shape);
  });
  return std::min(access_lanes(streamed, target), 2 * access_lanes(varying, target));
}

int lanes_within_run(const Problem& problem, int lanes) {
  const int64_t run = problem.shape.back();
  return static_cast<int>(
      std::min<int64_t>(lanes, problem.rank() - problem.kept_rank == 1 ? ceil_pow2(run) : run & -run));
}

int partials_size(const Terms& terms) { return sum_over_fields(terms, itemsize); }

int partials_words(const Terms& terms) { return sum_over_fields(terms, block::words_of); }

bool order_shows(const Term& term) {
  return term.reduction != nullptr && term.reduction->rounds && is_inexact(term.dtype);
}

bool is_aligned(const Port& port, int axis, int lanes) {
  for (int other = 0; other < length(port.strides); ++other) {
    if (other != axis && port.strides[other] % lanes != 0) return false;
  }
  return port.strides[axis] == 1 && port.offset % lanes == 0 && port.offsets.unit % lanes == 0;
}

bool stores_align(const Problem& problem, int axis, int lanes) {
  return std::ranges::all_of(problem.terms, [&](const Term& term) {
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
         port.offsets.unit % lanes == 0 &&
         std::ranges::all_of(outer, [&](int64_t stride) { return stride % lanes == 0; });
}

bool can_wrap(const Problem& problem, int lanes) {
  const auto follows = [&](const Term& term) {
    if (!term.has_port() || term.stage == Stage::result || term.kind == Term::Kind::border) return true;
    const Port& port = problem.ports[term.slot];
    if (term.kind == Term::Kind::store) return is_aligned_across_runs(problem, port, lanes);
    return term.kind != Term::Kind::gather &&
           (walks_as_one(problem, port) || (term.kind == Term::Kind::load && !is_complex(term.dtype)));
  };
  return problem.rank() > first_walked_axis(problem) + 1 && problem.shape.back() >= lanes &&
         std::ranges::all_of(problem.terms, follows);
}

bool has_seams_along(const Problem& problem, int axis) {
  return std::ranges::any_of(problem.terms, [&](const Term& term) {
    return term.kind == Term::Kind::border && term.stage == Stage::element &&
           problem.ports[term.slot].strides[axis] != 0;
  });
}

int64_t cpu_group_elements_of(const Terms& terms) {
  constexpr int64_t instructions = 16 * cpu_group_elements;
  return floor_pow2(std::clamp(instructions / std::max(cost(terms), 1), cpu_group_elements / 8, cpu_group_elements));
}

bool exceeds_caches(const Problem& problem) {
  int64_t bytes = 0;
  for (const Term& term : problem.terms) {
    if (term.touches_memory()) bytes += std::min(problem.elements_touched(term), cache_bytes) * itemsize(term.dtype);
  }
  return bytes > cache_bytes;
}

}  // namespace isobit::fusion
