#include <limits>
#include <set>

#include "lang/analyze/estimate.h"
#include "lang/analyze/tile_indices.h"
#include "lang/lower/log_writer.h"
#include "lang/lower/narration.h"

namespace isobit::lang {
namespace {

bool is_aligned(const CallFacts& call, const Statement& access) {
  const layout::View& view = call.views[access.slot];
  const int64_t lanes = 16 / itemsize(access.dtype);
  const auto divides = [&](int64_t number) { return number % lanes == 0; };
  return view.strides.back() == 1 && divides(view.offset) && divides(view.shape.back()) &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, divides) &&
         twos(call, access.operands[view.rank() - 1], length(access.shape()) - 1) >= floor_log2(lanes);
}

void note_tile_access(Note& note, const CallFacts& call, const Statement& access, bool is_gpu) {
  note.has_runs = access.is_indexed() && has_runs(call, access);
  note.is_aligned = is_gpu && (note.has_runs || !access.is_indexed()) && is_aligned(call, access);
  if (access.kind == Kind::scatter) note.distinct_axes = count_distinct_axes(call, access);
}

/// Estimates the instructions of one iteration. The result is very large if there is a loop inside.
int64_t iteration_cost(const Program& program, const Phase& phase) {
  int64_t cost = 1;
  for (const Statement& statement : statements_of(program, phase))
    cost += statement.kind == Kind::serial ? 1 << 16 : cost_of(statement);
  return cost;
}

/// A kernel that has only literal indices into the last axes, as in `x[p, 2]`, is written for one size of those. So the
/// stride before them is unlikely to change, and addresses are cheaper if it is a constant.
std::vector<Shape> find_short_strides(const CallFacts& call, const Phase& phase) {
  constexpr int64_t longest = 16;
  std::vector<Shape> all;
  all.reserve(call.views.size());
  for (const layout::View& view : call.views) all.emplace_back(view.rank(), 0);
  SmallVector<int> first_literal(all.size(), -1);
  for (const Statement& access : statements_of(call.program, phase)) {
    if (!access.accesses()) continue;
    int axis = length(all[access.slot]);
    while (axis > 0 && !access.is_tile() && call.program[access.operands[axis - 1]].kind == Kind::number) --axis;
    first_literal[access.slot] = std::max(first_literal[access.slot], axis);
  }
  for (int array = 0; array < length(all); ++array) {
    const Shape& strides = call.views[array].strides;
    for (int axis = first_literal[array] - 1; axis >= 0 && axis + 1 < length(strides); ++axis) {
      if (strides[axis] > 0 && strides[axis] <= longest) all[array][axis] = strides[axis];
    }
  }
  return all;
}

/// A thread's entries lie side by side in a log, so each of its stores would touch a sector of its own. Where shared
/// memory has room, the group collects them there first.
void stage_logs(Variant& variant, const CallFacts& call, const Phase& phase) {
  constexpr int most_bytes = 28 << 10;
  constexpr int fewest_threads = 32;
  int bytes = 0;
  for (const int array : variant.role.logged) {
    LogForm form = variant.logs[array];
    const double changes = changes_per_iteration(call, phase, array).value_or(0);
    if (changes <= 2 || changes > most_bytes) continue;
    form.staged = static_cast<int>(changes) / form.width;
    const int more = staged_bytes(form, call.program.arrays[array].dtype);
    if ((bytes + more) * fewest_threads > most_bytes) continue;
    bytes += more;
    variant.logs[array] = form;
    variant.lanes = 1;
    variant.group_size = std::min(variant.group_size, static_cast<int>(floor_pow2(most_bytes / bytes)));
  }
}

void defer_changes(Dispatch& dispatch, const CallFacts& call, const Phase& phase, int64_t iterations,
                   const Target& target) {
  Variant& variant = dispatch.variant;
  variant.logs = log_forms(call, phase, variant.role.deferred);
  for (const int array : variant.role.deferred) {
    LogForm& form = variant.logs[array];
    form.staged = static_cast<int>(most_changes_per_iteration(call, phase, array).value_or(0)) / form.width;
  }
  variant.lanes = target.vector_bytes / 4;
  dispatch.chunk = ceil_pow2(iterations);
}

void share_out_iterations(Dispatch& dispatch, const CallFacts& call, const Phase& phase, int64_t iterations,
                          const Target& target) {
  const Program& program = call.program;
  Variant& variant = dispatch.variant;
  const int64_t cost = iteration_cost(program, phase);
  if (target.is_gpu()) {
    // One small load a thread cannot keep memory busy, so where there are iterations to spare, a thread takes several.
    variant.lanes = iterations >= target.to_fill(2048) && cost <= 400 ? 4 : 1;
    // Few, long iterations are spread over more multiprocessors, each of which has a cache of its own.
    const bool spreads = cost > 400 && iterations < target.to_fill(256);
    variant.group_size = std::min(target.max_group_size, spreads ? 64 : 256);
    if (variant.role.pass == Role::Pass::run) stage_logs(variant, call, phase);
    dispatch.chunk = variant.lanes * variant.group_size;
  } else {
    constexpr int64_t work_per_group = 1 << 19;
    constexpr int64_t enough_groups = 1024;
    const bool reduces = program[phase.last - 1].kind == Kind::total;
    variant.lanes = target.vector_bytes / 4;
    dispatch.chunk = std::clamp<int64_t>(floor_pow2(std::max(work_per_group / cost, iterations / enough_groups)),
                                         variant.lanes, reduces ? most_leaves : 16384);
  }
  dispatch.groups = ceil_div(iterations, dispatch.chunk);
}

/// Finds the loop axis that steps `offset` from 0 through `size` in steps of `extent`. Returns -1 if there is none.
int covering_axis(const Program& program, const HostValues& host, Id offset, int64_t extent, int64_t size) {
  Int128 factor = 1;
  if (const Statement& product = program[offset]; product.is("multiply")) {
    const int known = program[product.operands[0]].is_host ? 0 : 1;
    if (!program[product.operands[known]].is_host) return -1;
    factor = host.integer(product.operands[known]);
    offset = product.operands[1 - known];
  }
  const Statement& index = program[offset];
  if (index.kind != Kind::index || factor <= 0) return -1;
  if (!program.has_host_operands(offset)) return -1;
  const Int128 count = host.integer(program[index.region].operands[index.axis]);
  const bool covers = host.integer(index.operands[0]) == 0 && factor * host.integer(index.operands[2]) == extent &&
                      count * extent >= size;
  return covers ? index.axis : -1;
}

/// Only the axes of `shape` count, which may be fewer than the array has.
bool covers(const Program& program, const HostValues& host, const Statement& store, const Shape& shape) {
  if (store.region == none || program[store.region].kind != Kind::parallel) return false;
  if (store.is_indexed() || (store.is_tile() && program.mask(store) != none)) return false;
  for (const Id count : program[store.region].operands) {
    if (!program[count].is_host || host.integer(count) == 0) return false;
  }
  const Shape extents = program.extents(store);
  unsigned used_axes = 0;
  for (int axis = 0; axis < length(shape); ++axis) {
    const Id offset = store.operands[axis];
    if (program[offset].is_host && host.integer(offset) == 0 && extents[axis] >= shape[axis]) continue;
    const int loop_axis = covering_axis(program, host, offset, extents[axis], shape[axis]);
    if (loop_axis < 0 || (used_axes >> loop_axis & 1) != 0) return false;
    used_axes |= 1U << loop_axis;
  }
  return true;
}

std::optional<int64_t> covered_column(const Program& program, const HostValues& host, const Statement& store,
                                      const Shape& shape) {
  if (shape.size() < 2 || store.is_tile() || !program[program.indices(store).back()].is_host) return std::nullopt;
  const int64_t column = host.integer(program.indices(store).back());
  const bool counts =
      column >= 0 && column < shape.back() && covers(program, host, store, Shape(shape.begin(), shape.end() - 1));
  return counts ? std::optional(column) : std::nullopt;
}

}  // namespace

Dispatch choose_dispatch(const CallFacts& call, const Phase& phase, const Shape& counts, const Target& target,
                         Role role) {
  const Program& program = call.program;
  const bool is_gpu = target.is_gpu();
  const std::vector<Note>& notes = call.ranges->notes;
  Dispatch result{{target.family, {notes.begin(), notes.begin() + phase.last}, std::move(role)}};
  Variant& variant = result.variant;
  const int64_t iterations = layout::element_count(counts);
  // Threads past the edge compute positions too, which must not wrap around into range.
  constexpr int64_t limit = std::numeric_limits<std::int32_t>::max() / 2 - (1 << 21);
  bool fits = iterations < limit;
  int64_t bytes = 0;
  for (int array = 0; array < length(call.views); ++array) {
    const layout::View& view = call.views[array];
    bytes += std::min(view.size(), cache_bytes) * itemsize(program.arrays[array].dtype);
    variant.has_unit_step.push_back(view.rank() > 0 && view.strides.back() == 1);
    fits = fits && view.last_position() < limit && view.size() < limit;
  }
  variant.logs = log_forms(call, phase, variant.role.logged);
  variant.short_strides = find_short_strides(call, phase);
  variant.index_dtype = fits ? int32 : int64;
  const int threads = counts.empty() ? 0 : program[phase.first].slot;
  if (!variant.role.deferred.empty()) defer_changes(result, call, phase, iterations, target);
  const bool narrates = variant.role.pass == Role::Pass::narrate;
  if (narrates) share_out_narration(result, iterations, target);
  if (counts.empty() || (threads == 0 && (variant.role.is_serial || narrates))) return result;

  variant.prefetches = !is_gpu && bytes > cache_bytes / 8;
  variant.warp_size = target.has_shuffles ? target.warp_size : 1;
  if (threads == 0) {
    share_out_iterations(result, call, phase, iterations, target);
    return result;
  }
  variant.lanes = is_gpu ? 1 : target.vector_bytes / 4;
  variant.group_size = is_gpu ? threads : 1;
  variant.instructions = target.instructions;
  variant.async_shared_bytes = target.has_async_copies ? target.shared_bytes : 0;
  for (Id id = phase.first; id < phase.last; ++id) {
    if (program[id].accesses() && program[id].is_tile()) note_tile_access(variant.notes[id], call, program[id], is_gpu);
  }
  if (!narrates) result.groups = variant.role.is_serial ? 1 : iterations;
  return result;
}

bool overwrites(const Program& program, const HostValues& host, int array, const Shape& shape) {
  for (const Phase& phase : program.phases) {
    bool is_covered = false;
    bool may_be_skipped = false;
    // The columns that are stored in every row, as by `out[i] = vector`.
    std::set<int64_t> columns;
    for (const Statement& statement : statements_of(program, phase)) {
      may_be_skipped = may_be_skipped || statement.kind == Kind::continue_;
      if (!statement.accesses() || statement.slot != array) continue;
      if (!statement.stores()) return false;
      if (may_be_skipped) continue;
      is_covered = is_covered || covers(program, host, statement, shape);
      if (const auto column = covered_column(program, host, statement, shape)) columns.insert(*column);
      is_covered = is_covered || (!columns.empty() && std::ssize(columns) == shape.back());
    }
    if (is_covered) return true;
  }
  return false;
}

}  // namespace isobit::lang
