#include <algorithm>
#include <functional>

#include "block/folds.h"
#include "block/scratch.h"
#include "fusion/cpu/rows.h"
#include "fusion/items.h"

namespace isobit::fusion {
namespace {

constexpr int64_t row_segment = 1 << 16;
/// Up to here, a row's fixed costs would show, so lanes take a row each.
constexpr int64_t longest_short_row = 256;
/// The shortest rows share an item's fixed costs among this many vectors of results.
constexpr int most_short_strip_vectors = 8;

constexpr int64_t most_steps = 128;
/// The size of each level of a strip's stack. Long runs of a row stream well, and the stack stays in cache.
constexpr int strip_bytes = 16384;

/// Lanes run along one row.
struct LongRows {
  static constexpr std::string_view name = "long rows";
  int vectors_per_chunk;
  Items items;

  void build(Body& body) const {
    const Schedule& schedule = body.schedule();
    items.for_each(body, Items::Inner::segment, [&](const Item& item) {
      const std::vector<Value> kept = body.unravel({}, item.place, schedule.kept_rank);
      const RowLeaves leaves_at = [&](Value position, Value guard) {
        return body.run({body.unravel(kept, position, schedule.rank), guard});
      };
      body.finish(fold_row(body, item.start, item.end, row_segment, vectors_per_chunk, leaves_at), {kept},
                  item.segment);
    });
  }
};

/// The same, for a row of several axes, or with seams.
struct RowsOfRuns {
  static constexpr std::string_view name = "runs";
  int vectors_per_chunk;
  Items items;

  void build(Body& body) const {
    items.for_each(body, Items::Inner::place, [&](const Item& item) {
      const std::vector<Value> kept = body.unravel({}, item.place, body.schedule().kept_rank);
      body.finish(fold_runs(body, kept, item.start, item.end, row_segment, vectors_per_chunk), {kept}, item.segment);
    });
  }
};

/// The subtree over a step of the reduced elements, from `start`, for a vector of results.
using StepFold = std::function<Partials(const Site& results, Value start, Value end)>;

/// Lanes run along the results. An item is a strip of them, walked a step of the reduced elements at a time.
void build_strips(Body& body, const Items& items, int widest_strip, int step, int64_t step_limit,
                  const StepFold& fold_step) {
  ir::Builder& builder = body.builder();
  const int lanes = body.schedule().result_lanes;
  const int last = body.schedule().kept_rank - 1;
  const Value strip = body.index(items.strip_size);
  const Value strips = divide_up(body.size(last), strip);
  block::CarryStack stack(body.identity(lanes), widest_strip, step_limit, body.combiner());

  items.for_each(body, Items::Inner::segment, [&](const Item& item) {
    const auto place = divide(item.place, strips);
    const std::vector<Value> outer = body.unravel({}, place.first, last);
    const Value left = place.second * strip;
    const Value width = min(body.size(last) - left, strip);
    const auto results_at = [&](Value column) {
      return Site{body.unravel(outer, left + column, last + 1), width - column};
    };
    const Value steps = divide_up(item.end - item.start, step);
    builder.for_range(0, steps, 1, [&](Value number) {
      builder.for_range(0, width, lanes, [&](Value column) {
        stack.push(number, column, fold_step(results_at(column), item.start + number * step, item.end));
      });
    });
    builder.for_range(0, width, lanes,
                      [&](Value column) { body.finish(stack.total(steps, column), results_at(column), item.segment); });
  });
}

/// A vector from each of several rows folds into one vector with a lane for each row.
struct ShortRows {
  static constexpr std::string_view name = "short rows";
  Items items;

  void build(Body& body) const {
    const Schedule& schedule = body.schedule();
    const int lanes = schedule.lanes;
    const int widest = most_short_strip_vectors * lanes;
    build_strips(
        body, items, widest, lanes, longest_short_row / lanes, [&](const Site& results, Value start, Value end) {
          const Value whole = select(end - start >= lanes, results.guard, 0);
          return block::fold_each(
              body.combiner(), collect(body, lanes, results.guard, whole, [&](Value j, bool is_guarded) {
                std::vector<Value> kept = results.at;
                kept.back() = kept.back() + j;
                return body.run({body.unravel(kept, start, schedule.rank), is_guarded ? end - start : Value()});
              }));
        });
  }
};

int widest_strip(const Terms& terms) {
  return static_cast<int>(floor_pow2(strip_bytes / std::max(partials_size(terms), 4)));
}

/// Each lane folds a column of its own.
struct CpuColumns {
  static constexpr std::string_view name = "columns";
  Items items;

  void build(Body& body) const {
    const Schedule& schedule = body.schedule();
    build_strips(body, items, widest_strip(body.terms()), cpu_column_step, most_steps,
                 [&](const Site& results, Value start, Value end) {
                   const Value whole = select(results.guard >= schedule.lanes, end - start, 0);
                   return block::fold(body.combiner(),
                                      collect(body, cpu_column_step, end - start, whole, [&](Value j, bool is_guarded) {
                                        return body.run({body.unravel(results.at, start + j, schedule.rank),
                                                         is_guarded ? results.guard : Value()});
                                      }));
                 });
  }
};

/// Where the rows' runs lie between each other, a few runs of every row in turn read memory in order.
int64_t segment_of_runs(const Problem& problem) {
  constexpr int64_t runs_at_once = 4;
  constexpr int64_t least_segment = 512;
  const auto interleaves = [&](const Term& term) {
    if (term.kind != Term::Kind::load || term.stage != Stage::element) return false;
    const Strides& strides = problem.ports[term.slot].strides;
    const int64_t between_rows = std::abs(strides[problem.kept_rank - 1]);
    return between_rows > 0 && between_rows < std::abs(strides[problem.rank() - 2]);
  };
  if (problem.rank() == problem.kept_rank + 1 || std::ranges::none_of(problem.terms, interleaves)) return row_segment;
  return std::clamp(ceil_pow2(runs_at_once * problem.shape.back()), least_segment, row_segment);
}

/// `own` are the strategy's fields before its items.
template <class Parameters>
Choice with_items(const Problem& problem, const Schedule& schedule, int64_t strip, int64_t segment, auto... own) {
  Choice choice{.schedule = schedule, .segment_size = std::min(segment, problem.longest_tree())};
  choice.is_unrolled = sizeof...(own) > 0;
  choice.strategy = Parameters{own..., Items::deal(problem, choice, strip, 2 * cpu_group_elements)};
  return choice;
}

}  // namespace

Choice choose_cpu_rows(const Problem& problem, const Target& target) {
  const int widest =
      at_most(std::min(register_lanes(problem.terms, target), most_row_lanes), ceil_pow2(problem.shape.back()));
  const int lanes = lanes_within_run(problem, widest);
  Schedule schedule{.axis = problem.rank() - 1, .lanes = lanes, .streaming = exceeds_caches(problem)};
  if (problem.reduced_size() > longest_short_row || problem.shape[problem.kept_rank - 1] < lanes) {
    // Narrow elements do not wait for memory, so two squares share a push onto the stack, if the partials are small.
    const bool doubles = lanes == 8 && access_lanes(problem.terms, target) > lanes && partials_size(problem.terms) <= 4;
    if (problem.rank() == problem.kept_rank + 1 && !has_seams_along(problem, schedule.axis))
      return with_items<LongRows>(problem, schedule, 1, row_segment, chunk_vectors(lanes) * (doubles ? 2 : 1));
    // Finding each vector's place in several axes would take a division.
    schedule.lanes = widest;
    return with_items<RowsOfRuns>(problem, schedule, 1, segment_of_runs(problem),
                                  scratch_chunk_vectors(problem, widest));
  }
  schedule.result_lanes = lanes;
  // Longer rows wait for memory, and a wider strip would read it further out of order.
  constexpr int64_t enough_per_lane = 24;
  const int vectors = at_most(most_short_strip_vectors, ceil_div(enough_per_lane, problem.reduced_size()));
  return with_items<ShortRows>(problem, schedule, int64_t{lanes} * vectors, longest_short_row);
}

Choice choose_cpu_columns(const Problem& problem, const Target& target) {
  constexpr int64_t enough_items = 256;
  constexpr int64_t least_segment = 64;
  const int lanes = register_lanes(problem.along(problem.kept_rank - 1), target);
  const int64_t width = problem.shape[problem.kept_rank - 1];
  int64_t strip = widest_strip(problem.terms);
  int64_t segment = cpu_column_step * most_steps;
  const int64_t least_strip = std::max<int64_t>(strip / 4, lanes);
  const auto needs_more_items = [&] {
    return std::min(segment, problem.reduced_size()) * std::min(strip, width) > 4 * cpu_group_elements &&
           problem.kept_pieces(strip) * ceil_div(problem.reduced_size(), segment) < enough_items;
  };
  // Many small items keep every core busy to the end. Narrow strips stream less well; short segments store more
  // partials.
  while (strip > least_strip && needs_more_items()) strip /= 2;
  while (segment > least_segment && needs_more_items()) segment /= 2;
  // Rows this far apart fall in the same sets of the cache, which has no room for a second step of them.
  constexpr int64_t cache_way_bytes = 1 << 16;
  const bool prefetches = exceeds_caches(problem) && width * partials_size(problem.terms) % cache_way_bytes != 0;
  return with_items<CpuColumns>(
      problem, {.axis = problem.kept_rank - 1, .lanes = lanes, .result_lanes = lanes, .streaming = prefetches}, strip,
      segment);
}

}  // namespace isobit::fusion
