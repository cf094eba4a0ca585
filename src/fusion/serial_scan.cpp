#include <algorithm>

#include "block/scan.h"
#include "fusion/items.h"

// One thread walks a segment of the scanned axis, a step at a time, and keeps the subtrees behind it on a stack. This
// is how a CPU scans rows, and how every device scans columns.
namespace isobit::fusion {
namespace {

/// These bound the stacks. A row's holds scalars, so it can be deep.
constexpr int64_t most_row_steps = int64_t{1} << 48;
constexpr int64_t most_column_steps = 1 << 12;
constexpr int cpu_strip_bytes = 8192;

/// One step of a walk.
struct Stride {
  const Item& item;
  Value number;
  /// The row, or the vector of columns, and its place in the stack.
  Site results;
  Value column;
};

void scan_step(Body& body, block::CarryStack& stack, const Stride& step, const std::vector<Site>& sites) {
  const bool is_along_row = body.schedule().axis == body.schedule().rank - 1;
  std::vector<TermValues> values(sites.size());
  for (int i = 0; i < length(sites); ++i) body.load(values[i], sites[i]);
  std::vector<block::Prefixes> vectors;
  for (int i = 0; i < length(sites); ++i) {
    const Partials leaves = body.leaves(values[i], sites[i]);
    vectors.push_back(is_along_row ? block::Prefixes(body.combiner(), body.identity(1), leaves)
                                   : block::Prefixes::of_columns(body.combiner(), leaves));
  }
  block::Prefixes run = block::Prefixes::joined(vectors);
  run.follow([&](const auto& visit) {
    stack.for_each_subtree(step.number, step.column, visit);
    if (body.has_carries()) body.for_each_carry(step.results, step.item.segment, visit);
  });
  stack.push(step.number, step.column, run.total());
  for (int i = 0; i < length(sites); ++i) body.finish_scan(values[i], run.vectors()[i], sites[i]);
}

struct WalkAlongRows {
  static constexpr std::string_view name = "walk along rows";
  /// How many vectors a step takes.
  int vectors;
  Items items;

  void build(Body& body) const {
    const Schedule& schedule = body.schedule();
    const int step = schedule.lanes * vectors;
    block::CarryStack stack(body.identity(1), 1, most_row_steps, body.combiner());
    const auto walk = [&](const Item& item) {
      const Site row{body.unravel({}, item.place, schedule.kept_rank)};
      body.builder().for_range(0, divide_up(item.end - item.start, step), 1, [&](Value number) {
        std::vector<Site> sites(vectors);
        for (int i = 0; i < vectors; ++i) {
          const Value at = item.start + number * step + i * schedule.lanes;
          sites[i] = {body.unravel(row.at, at, schedule.rank), item.end - at};
        }
        scan_step(body, stack, {item, number, row, body.index(0)}, sites);
      });
    };
    items.for_each(body, Items::Inner::place, walk, body.size(0, schedule.kept_rank));
  }
};

int widest_strip(const Terms& terms, int lanes, bool is_gpu) {
  return is_gpu ? lanes : std::max(static_cast<int>(floor_pow2(cpu_strip_bytes / partials_size(terms))), lanes);
}

struct WalkDownColumns {
  static constexpr std::string_view name = "walk down columns";
  /// How many vectors a step takes, one from each of as many rows.
  int vectors;
  Items items;

  void build(Body& body) const {
    const Schedule& schedule = body.schedule();
    const int last = schedule.kept_rank - 1;
    const Value strip = body.index(items.strip_size);
    const Value strips = divide_up(body.size(last), strip);
    block::CarryStack stack(body.identity(schedule.lanes),
                            widest_strip(body.terms(), schedule.lanes, schedule.group_size > 1), most_column_steps,
                            body.combiner());
    const auto walk = [&](const Item& item) {
      const auto place = divide(item.place, strips);
      const std::vector<Value> outer = body.unravel({}, place.first, last);
      const Value left = place.second * strip;
      const Value width = min(body.size(last) - left, strip);
      body.builder().for_range(0, divide_up(item.end - item.start, vectors), 1, [&](Value number) {
        body.builder().for_range(0, width, schedule.lanes, [&](Value column) {
          const Site results{body.unravel(outer, left + column, last + 1), body.guard({}, width - column)};
          std::vector<Site> sites(vectors);
          for (int i = 0; i < vectors; ++i) {
            const Value row = item.start + number * vectors + i;
            sites[i] = {body.unravel(results.at, row, schedule.rank), body.guard(row < item.end, width - column)};
          }
          scan_step(body, stack, {item, number, results, column}, sites);
        });
      });
    };
    items.for_each(body, Items::Inner::place, walk, body.size(0, last) * strips);
  }
};

/// A step repeats the terms' code for each of its vectors.
int vectors_per_step(const Problem& problem, int64_t vectors) {
  constexpr int instruction_budget = 256;
  return at_most(ceil_pow2(vectors), std::clamp<int64_t>(floor_pow2(instruction_budget / cost(problem.terms)), 1, 8));
}

template <class Walk>
Choice with_steps(const Problem& problem, const Schedule& schedule, int vectors, int64_t strip, int64_t segment) {
  Choice choice{.schedule = schedule, .segment_size = segment, .is_unrolled = vectors > 1};
  choice.strategy =
      Walk{vectors, Items::deal(problem, choice, strip, schedule.group_size > 1 ? 1 : cpu_group_elements)};
  return choice;
}

}  // namespace

Choice choose_cpu_scan(const Problem& problem, const Target& target) {
  // Cutting rows costs a second read, which pays only when there are too few of them to go round the cores.
  constexpr int64_t enough_rows = 32;
  constexpr int64_t segment = 1 << 16;
  const int64_t row_size = problem.reduced_size();
  const int lanes = lanes_within_run(problem, std::min(register_lanes(problem.terms, target), 16));
  return with_steps<WalkAlongRows>(
      problem, {.axis = problem.rank() - 1, .lanes = lanes, .streaming = exceeds_caches(problem)},
      vectors_per_step(problem, ceil_div(row_size, lanes)), 1,
      problem.kept_size() >= enough_rows || row_size <= 2 * segment ? ceil_pow2(row_size) : segment);
}

Choice choose_column_scan(const Problem& problem, const Target& target) {
  const bool is_gpu = target.is_gpu();
  const int axis = problem.kept_rank - 1;
  int lanes = is_gpu ? std::min(access_lanes(problem.terms, target), 4) : register_lanes(problem.terms, target);
  while (is_gpu && problem.shape[axis] % lanes != 0) lanes /= 2;
  const int unroll = vectors_per_step(problem, problem.reduced_size());

  const int64_t enough_items = is_gpu ? 32768 : 32;
  const int64_t least_elements = is_gpu ? 64 * lanes : 4 * cpu_group_elements;
  int64_t strip = widest_strip(problem.terms, lanes, is_gpu);
  int64_t segment = std::min(ceil_pow2(problem.reduced_size()), unroll * most_column_steps);
  const auto needs_more_items = [&] {
    return std::min(strip, problem.shape[axis]) * segment > least_elements &&
           problem.kept_pieces(strip) * ceil_div(problem.reduced_size(), segment) < enough_items;
  };
  while (strip > 8 * lanes && needs_more_items()) strip /= 2;
  while (segment > unroll && needs_more_items()) segment /= 2;
  return with_steps<WalkDownColumns>(problem,
                                     {.axis = axis,
                                      .lanes = lanes,
                                      .result_lanes = lanes,
                                      .ragged = !is_gpu,
                                      .group_size = std::min(target.max_group_size, 64)},
                                     unroll, strip, segment);
}

}  // namespace isobit::fusion
