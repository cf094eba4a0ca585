#include "lang/analyze/log_form.h"

#include "lang/analyze/estimate.h"
#include "lang/analyze/sameness.h"
#include "lang/analyze/tile_indices.h"

namespace isobit::lang {
namespace {

constexpr int64_t widest_row = 32;

/// Divides a loop's changes to an array into whole rows, which span the axes from `leading` on.
class Rows {
 public:
  Rows(const CallFacts& call, const Phase& phase, int array, int leading)
      : call_(call), program_(call.program), array_(array), leading_(leading), shape_(call.views[array].shape) {
    for (int axis = leading; axis < length(shape_); ++axis) width *= shape_[axis];
    are_whole = width > 0 && width <= widest_row && find_starts(phase);
  }

  int64_t width = 1;
  bool are_whole;

  /// Whether the two arrays always get the same rows changed, in the same order.
  bool go_with(const Rows& other) const {
    const auto go_together = [&](Start a, Start b) {
      const auto between = std::span(program_.code).subspan(std::min(a.place, b.place), std::abs(a.place - b.place));
      return program_[a.place].region == program_[b.place].region && have_one_row(a.change, b.change) &&
             std::ranges::none_of(between, &Statement::is_jump);
    };
    return are_whole && other.are_whole &&
           std::ranges::equal(std::span(shape_).first(leading_), std::span(other.shape_).first(other.leading_)) &&
           std::ranges::equal(starts_, other.starts_, go_together);
  }

 private:
  /// The change that begins a row. Its place is itself, or the loop that takes it through the row.
  struct Start {
    Id change;
    Id place;
  };

  bool changes(Id id) const { return program_[id].changes_array() && program_[id].slot == array_; }

  bool find_starts(const Phase& phase) {
    int64_t column = 0;
    for (Id id = phase.first; id < phase.last; ++id) {
      if (program_[id].is_jump() && column > 0) return false;
      if (!changes(id)) continue;
      if (program_[id].is_tile()) return false;
      if (column == 0 && sweeps_row(id)) {
        starts_.push_back({id, program_[id].region});
        continue;
      }
      if (column == 0) starts_.push_back({id, id});
      const Id first = starts_.back().change;
      if (column_of(id) != column || program_[first].region != program_[id].region || !have_one_row(first, id))
        return false;
      column = (column + 1) % width;
    }
    return column == 0;
  }

  /// Gives -1 unless the host knows the column.
  int64_t column_of(Id change) const {
    int64_t column = 0;
    for (int axis = leading_; axis < length(shape_); ++axis) {
      const Id index = program_[change].operands[axis];
      if (!program_[index].is_host || program_[index].is_tile()) return -1;
      const int64_t at = call_.host.integer(index);
      if (at < 0 || at >= shape_[axis]) return -1;
      column = column * shape_[axis] + at;
    }
    return column;
  }

  bool have_one_row(Id first, Id other) const {
    return std::ranges::equal(program_.indices(program_[first]).first(leading_),
                              program_.indices(program_[other]).first(leading_),
                              [&](Id a, Id b) { return have_same_value(program_, a, b); });
  }

  bool is_fixed_in(Id loop, Id id, int depth = 4) const {
    const Statement& statement = program_[id];
    if (id < loop || statement.is_host) return true;
    const bool is_pure =
        statement.kind == Kind::apply || (statement.kind == Kind::load && !program_.arrays[statement.slot].is_written);
    return depth > 0 && is_pure &&
           std::ranges::all_of(statement.operands, [&](Id operand) { return is_fixed_in(loop, operand, depth - 1); });
  }

  /// Whether a change is the only one in a loop that takes it through one row, as `for d in range(3)` does.
  bool sweeps_row(Id change) const {
    const Id loop = program_[change].region;
    const Statement& opener = program_[loop];
    const std::span<const Id> indices = program_.indices(program_[change]);
    if (opener.kind != Kind::serial || opener.operands.size() != 1 || length(indices) != leading_ + 1 ||
        indices.back() != loop + 1 || !program_.has_host_operands(loop + 1)) {
      return false;
    }
    const auto bound = [&](int which) { return call_.host.integer(program_[loop + 1].operands[which]); };
    for (Id id = loop; id < opener.end; ++id) {
      if (program_[id].is_jump() || (id != change && changes(id))) return false;
    }
    return bound(0) == 0 && bound(1) == width && bound(2) == 1 &&
           std::ranges::all_of(indices.first(leading_), [&](Id index) { return is_fixed_in(loop, index); });
  }

  const CallFacts& call_;
  const Program& program_;
  int array_;
  int leading_;
  const Shape& shape_;
  std::vector<Start> starts_;
};

Rows widest_rows(const CallFacts& call, const Phase& phase, int array, int leading) {
  return leading > 0 && Rows(call, phase, array, leading - 1).are_whole ? widest_rows(call, phase, array, leading - 1)
                                                                        : Rows(call, phase, array, leading);
}

/// Sets what the scatters of tiles decide, if the loop has any.
void fit_scatters(LogForm& form, const CallFacts& call, const Phase& phase, int array) {
  bool has_any = false;
  int64_t width = max_elements;
  for (const Statement& change : statements_of(call.program, phase)) {
    if (!change.changes_array() || change.slot != array) continue;
    const bool is_scatter = change.kind == Kind::scatter;
    has_any = has_any || is_scatter;
    form.has_gaps = form.has_gaps || (is_scatter && call.program.mask(change) != none);
    width = std::min(width, is_scatter ? whole_row_width(call, change) : 1);
  }
  if (has_any) form.width = static_cast<int>(width);
}

}  // namespace

std::vector<LogForm> log_forms(const CallFacts& call, const Phase& phase, std::span<const int> logged) {
  std::vector<LogForm> forms(logged.empty() ? 0 : call.views.size());
  std::vector<Rows> earlier;
  for (const int array : logged) {
    const layout::View& view = call.views[array];
    Rows rows = widest_rows(call, phase, array, view.rank());
    LogForm& form = forms[array] = {.key_dtype = position_dtype(view.size()),
                                    .width = static_cast<int>(rows.width),
                                    .is_counted = !changes_per_iteration(call, phase, array)};
    fit_scatters(form, call, phase, array);
    for (int i = 0; i < length(earlier) && form.keys_from < 0; ++i) {
      const LogForm& other = forms[logged[i]];
      if (other.key_dtype == form.key_dtype && other.is_counted == form.is_counted && rows.go_with(earlier[i]))
        form.keys_from = logged[i];
    }
    earlier.push_back(std::move(rows));
  }
  return forms;
}

bool can_defer(const CallFacts& call, const Phase& phase, int array) {
  constexpr double most_bytes = 1024;
  const double changes = most_changes_per_iteration(call, phase, array).value_or(0);
  return changes > 0 && changes * itemsize(call.program.arrays[array].dtype) <= most_bytes;
}

}  // namespace isobit::lang
