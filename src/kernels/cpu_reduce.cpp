#include <algorithm>
#include <functional>

#include "kernels/body.h"
#include "tile/folds.h"
#include "tile/scratch.h"

namespace isobit::kernels {
namespace {

enum Parameter : std::uint8_t { items_in_all, items_per_group, segment_size, strip_size };

/// A square of vectors is folded at once, so code grows with the lanes.
constexpr int most_row_lanes = 16;
constexpr int64_t row_segment = 1 << 16;
/// Up to here, a row's fixed costs would show, so lanes take a row each.
constexpr int64_t longest_short_row = 256;

constexpr int rows_per_step = 8;
constexpr int64_t most_steps = 128;
/// Of each level of a strip's stack. Long runs of a row stream well, and the stack stays in cache.
constexpr int strip_bytes = 16384;

/// The leaves at `count` sites, of which the first `present` exist. They are computed in a loop, so that the program's
/// code is not repeated. A cheap program gets a second loop, without guards, for when every site `is_whole`.
std::vector<Totals> collect(Body& body, int count, Value present, Value is_whole,
                            const std::function<Site(Value)>& site_of) {
  constexpr int cheap = 16;
  ir::Builder& builder = body.builder();
  const int lanes = body.schedule().lanes;
  const tile::Scratch leaves(body.identity(1), count * lanes);
  const auto guarded = [&] {
    const Value end = min(present, count);
    builder.for_range(0, end, 1, [&](Value j) { leaves.store(j * lanes, body.run(site_of(j))); });
    builder.for_range(end, body.index(count), 1, [&](Value j) { leaves.store(j * lanes, body.identity(lanes)); });
  };
  const auto unguarded = [&] {
    builder.for_range(0, body.index(count), 1, [&](Value j) { leaves.store(j * lanes, body.run({site_of(j).at})); });
  };
  if (cost(body.program()) <= cheap) {
    builder.if_then(is_whole, unguarded, guarded);
  } else {
    guarded();
  }
  std::vector<Totals> result(count);
  for (int j = 0; j < count; ++j) result[j] = leaves.load(body.index(int64_t{j} * lanes), lanes);
  return result;
}

/// One segment of the reduced elements, for one `place` among the results.
struct Item {
  Value place;
  Value segment;
  Value start;
  Value end;
};

void for_each_item(Body& body, const std::function<void(const Item&)>& visit) {
  const Value size = body.parameter(segment_size);
  const Value reduced = body.size(body.schedule().kept_rank, body.schedule().rank);
  const Value segments = divide_up(reduced, size);
  const Value share = body.parameter(items_per_group);
  const Value first = body.group() * share;
  body.builder().for_range(first, min(first + share, body.parameter(items_in_all)), 1, [&](Value item) {
    const auto [place, segment] = divide(item, segments);
    visit({place, segment, segment * size, min((segment + 1) * size, reduced)});
  });
}

/// Lanes run along one row. Each square of vectors folds into one vector of neighbouring subtrees.
void build_long_rows(Body& body) {
  const Schedule& schedule = body.schedule();
  const int lanes = schedule.lanes;
  const int vectors = std::max(lanes, 8);
  const int chunk = lanes * vectors;
  const tile::Combine combine = body.combiner();
  const tile::Combine merge = [&](const Totals& left, const Totals& right) {
    return tile::fold_neighbours(combine, left, right);
  };
  tile::CarryStack stack(body.identity(lanes), lanes, row_segment / chunk, merge);

  for_each_item(body, [&](const Item& item) {
    const std::vector<Value> kept = body.unravel({}, item.place, schedule.kept_rank);
    const Value chunks = divide_up(item.end - item.start, chunk);
    body.builder().for_range(0, chunks, 1, [&](Value number) {
      const Value start = item.start + number * chunk;
      const Value left = item.end - start;
      const auto leaves = collect(body, vectors, divide_up(left, lanes), left >= chunk, [&](Value j) {
        return Site{body.unravel(kept, start + j * lanes, schedule.rank), left - j * lanes};
      });
      std::vector<Totals> squares;
      for (auto first = leaves.begin(); first != leaves.end(); first += lanes) {
        squares.push_back(tile::fold_each(combine, {first, first + lanes}));
      }
      while (squares.size() > 1) squares = tile::pair_up(squares, merge);
      stack.push(number, body.index(0), squares[0]);
    });
    body.finish(tile::fold(combine, tile::lanes_of(stack.total(chunks, body.index(0)))), {kept}, item.segment);
  });
}

/// The subtree over a step of the reduced elements, from `start`, for a vector of results.
using StepFold = std::function<Totals(const Site& results, Value start, Value end)>;

/// Lanes run along the results. An item is a strip of them, walked a step of the reduced elements at a time.
void build_strips(Body& body, int widest_strip, int step, int64_t step_limit, const StepFold& fold_step) {
  ir::Builder& builder = body.builder();
  const int lanes = body.schedule().result_lanes;
  const int last = body.schedule().kept_rank - 1;
  const Value strip = body.parameter(strip_size);
  const Value strips = divide_up(body.size(last), strip);
  tile::CarryStack stack(body.identity(lanes), widest_strip, step_limit, body.combiner());

  for_each_item(body, [&](const Item& item) {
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
void build_short_rows(Body& body) {
  const Schedule& schedule = body.schedule();
  const int lanes = schedule.lanes;
  build_strips(body, lanes, lanes, longest_short_row / lanes, [&](const Site& results, Value start, Value end) {
    const Value is_whole = (results.guard >= lanes) & (end - start >= lanes);
    return tile::fold_each(body.combiner(), collect(body, lanes, results.guard, is_whole, [&](Value j) {
                             std::vector<Value> kept = results.at;
                             kept.back() = kept.back() + j;
                             return Site{body.unravel(kept, start, schedule.rank), end - start};
                           }));
  });
}

int widest_strip(const Program& program) {
  return static_cast<int>(floor_pow2(strip_bytes / std::max(totals_size(program), 4)));
}

void build_columns(Body& body) {
  const Schedule& schedule = body.schedule();
  build_strips(body, widest_strip(body.program()), rows_per_step, most_steps,
               [&](const Site& results, Value start, Value end) {
                 const Value is_whole = (results.guard >= schedule.lanes) & (end - start >= rows_per_step);
                 return tile::fold(body.combiner(), collect(body, rows_per_step, end - start, is_whole, [&](Value j) {
                                     return Site{body.unravel(results.at, start + j, schedule.rank), results.guard};
                                   }));
               });
}

constexpr Strategy long_rows{"long rows", build_long_rows};
constexpr Strategy short_rows{"short rows", build_short_rows};
constexpr Strategy columns{"columns", build_columns};

/// An item is a strip of results over a segment.
int64_t count_items(const Problem& problem, int64_t strip, int64_t segment) {
  return problem.kept_pieces(strip) * ceil_div(problem.reduced_size(), segment);
}

/// Deals the items out to groups.
Choice share_out(const Problem& problem, const Schedule& schedule, int64_t strip, int64_t segment) {
  const int64_t width = problem.shape[problem.kept_rank - 1];
  const int64_t segments = ceil_div(problem.reduced_size(), segment);
  const int64_t items = count_items(problem, strip, segment);
  const int64_t share =
      ceil_div(2 * cpu_group_elements, std::min(strip, width) * std::min(segment, problem.reduced_size()));
  return {schedule, ceil_div(items, share), {items, share, segment, strip}, segments};
}

}  // namespace

Choice choose_cpu_rows(const Problem& problem, const Target& target) {
  const int lanes = lanes_within_run(problem, std::min(register_lanes(problem.program, target), most_row_lanes));
  Schedule schedule{
      .strategy = &long_rows, .axis = problem.rank() - 1, .lanes = lanes, .streaming = exceeds_caches(problem)};
  if (problem.reduced_size() > longest_short_row || problem.shape[problem.kept_rank - 1] < lanes) {
    return share_out(problem, schedule, 1, row_segment);
  }
  schedule.strategy = &short_rows;
  schedule.result_lanes = lanes;
  return share_out(problem, schedule, lanes, longest_short_row);
}

Choice choose_cpu_columns(const Problem& problem, const Target& target) {
  constexpr int64_t enough_items = 256;
  constexpr int64_t least_segment = 64;
  const int lanes = register_lanes(problem.program, target);
  const int64_t width = problem.shape[problem.kept_rank - 1];
  int64_t strip = widest_strip(problem.program);
  int64_t segment = rows_per_step * most_steps;
  const int64_t least_strip = std::max<int64_t>(strip / 4, lanes);
  const auto needs_more_items = [&] {
    return std::min(segment, problem.reduced_size()) * std::min(strip, width) > 4 * cpu_group_elements &&
           count_items(problem, strip, segment) < enough_items;
  };
  // Many small items keep every core busy to the end. Narrow strips stream less well; short segments store more totals.
  while (strip > least_strip && needs_more_items()) strip /= 2;
  while (segment > least_segment && needs_more_items()) segment /= 2;
  return share_out(problem,
                   {.strategy = &columns, .axis = problem.kept_rank - 1, .lanes = lanes, .result_lanes = lanes}, strip,
                   segment);
}

}  // namespace isobit::kernels
