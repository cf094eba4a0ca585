#include <algorithm>
#include <map>

#include "fusion/cpu/rows.h"

// A thread takes a row through every pass while it is in the core's caches.
namespace isobit::fusion {
namespace {

constexpr int64_t longest_row = 1 << 20;
/// A row up to this long can keep values between passes, on the thread's stack.
constexpr int64_t longest_keeping_row = 1 << 14;

/// The terms that are quicker to keep for a later pass than to compute again.
class Keeper {
 public:
  Keeper(Body& body, int64_t capacity) : body_(body), capacity_(capacity) {}

  void restore(TermValues& values, Value position) const {
    for (const auto& [id, kept] : kept_) {
      if (kept.pass == body_.pass()) continue;
      const block::Fields parts = kept.scratch.load(position, body_.schedule().lanes);
      values[id] = {parts[0], parts.size() > 1 ? parts[1] : Value()};
    }
  }

  void keep(const TermValues& values, Value position) {
    constexpr int least_cost = 10;
    constexpr int most_bytes = 8;
    for (int id = 0; id < length(values) && capacity_ <= longest_keeping_row; ++id) {
      const Term& term = body_.terms()[id];
      if (term.stage != Stage::element || term.cost() < least_cost || !body_.is_needed_again(id)) continue;
      const block::Fields parts = fields_of(splat(values[id], body_.schedule().lanes));
      if (!kept_.contains(id) && bytes_ + itemsize(term.dtype) <= most_bytes) {
        bytes_ += itemsize(term.dtype);
        kept_.emplace(id, Kept{body_.pass(), block::Scratch(parts, capacity_)});
      }
      const auto kept = kept_.find(id);
      if (kept != kept_.end() && kept->second.pass == body_.pass()) kept->second.scratch.store(position, parts);
    }
  }

 private:
  struct Kept {
    int pass;
    block::Scratch scratch;
  };

  Body& body_;
  int64_t capacity_;
  std::map<int, Kept> kept_;
  int bytes_ = 0;
};

struct CpuWholeRows {
  static constexpr std::string_view name = "whole rows";
  /// The longest row that the kernel takes.
  int64_t capacity;
  int vectors_per_chunk;
  ir::Argument rows_per_group;

  void build(Body& body) const {
    const Schedule& schedule = body.schedule();
    ir::Builder& builder = body.builder();
    const Value row_size = body.size(schedule.kept_rank, schedule.rank);
    const Value first = body.group() * body.index(rows_per_group);
    builder.for_range(first, min(first + body.index(rows_per_group), body.size(0, schedule.kept_rank)), 1,
                      [&](Value row) {
                        const std::vector<Value> kept = body.unravel({}, row, schedule.kept_rank);
                        Keeper keeper(body, capacity);
                        const RowLeaves leaves_at = [&](Value position, Value guard) {
                          const Site site{body.unravel(kept, position, schedule.rank), guard};
                          TermValues values;
                          body.load(values, site);
                          keeper.restore(values, position);
                          const Partials leaves = body.leaves(values, site);
                          keeper.keep(values, position);
                          return body.masked(leaves, site);
                        };
                        for (int pass = 0; pass < body.pass_count(); ++pass) {
                          body.begin_pass(pass);
                          if (body.has_results()) {
                            body.finish(fold_row(body, body.index(0), row_size, capacity, vectors_per_chunk, leaves_at),
                                        {kept}, body.index(0));
                            continue;
                          }
                          const Value whole = row_size & -schedule.lanes;
                          builder.for_range(0, whole, schedule.lanes, [&](Value position) { leaves_at(position, {}); });
                          builder.if_then(whole < row_size, [&] { leaves_at(whole, row_size - whole); });
                        }
                      });
  }
};

}  // namespace

std::optional<Choice> choose_cpu_whole_rows(const Problem& problem, const Target& target) {
  // Many tiny rows go better a lane to each, and a few long ones need cutting to go round the cores.
  constexpr int64_t many_rows = 16;
  constexpr int64_t longest_lone_row = 1 << 16;
  const int64_t row_size = problem.reduced_size();
  const bool has_many = problem.kept_size() >= many_rows;
  if (row_size > (has_many ? longest_row : longest_lone_row) || (has_many && row_size < 8)) return std::nullopt;

  const int lanes = lanes_within_run(problem, std::min(register_lanes(problem.terms, target), most_row_lanes));
  const int vectors = scratch_chunk_vectors(problem, lanes);
  const int64_t chunk = int64_t{lanes} * vectors;
  const int64_t capacity = row_size <= chunk                 ? chunk
                           : row_size <= longest_keeping_row ? longest_keeping_row
                                                             : longest_row;
  const int64_t share = ceil_div(cpu_group_elements_of(problem.terms), row_size);
  const Schedule schedule{.axis = problem.rank() - 1, .lanes = lanes, .streaming = exceeds_caches(problem)};
  Choice choice{.schedule = schedule, .groups = ceil_div(problem.kept_size(), share)};
  choice.strategy =
      CpuWholeRows{.capacity = capacity, .vectors_per_chunk = vectors, .rows_per_group = choice.launch.pass(share)};
  return choice;
}

}  // namespace isobit::fusion
