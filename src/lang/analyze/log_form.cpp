#include "lang/analyze/log_form.h"

#include "lang/analyze/estimate.h"
#include "lang/analyze/rewrite.h"

namespace isobit::lang {
namespace {

constexpr int64_t widest_row = 32;

/// Checks that a loop's changes to an array come in whole rows, which span the axes from `leading` on.
class RowMatcher {
 public:
  RowMatcher(const CallFacts& call, int array, int leading)
      : call_(call), program_(call.program), array_(array), leading_(leading), shape_(call.views[array].shape) {
    for (int axis = leading; axis < length(shape_); ++axis) width *= shape_[axis];
  }

  int64_t width = 1;

  bool matches(const Phase& phase) const {
    // The column that must come next, and the change that began its row.
    int64_t column = 0;
    Id first = none;
    for (Id id = phase.first; id < phase.last; ++id) {
      if (program_[id].is_jump() && column > 0) return false;
      if (!changes(id) || (column == 0 && sweeps_row(id))) continue;
      if (column == 0) first = id;
      if (program_[id].is_tile() || column_of(id) != column || !share_row(first, id)) return false;
      column = (column + 1) % width;
    }
    return column == 0;
  }

 private:
  bool changes(Id id) const { return program_[id].changes_array() && program_[id].slot == array_; }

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

  bool share_row(Id first, Id other) const {
    return program_[first].region == program_[other].region &&
           std::ranges::equal(program_.indices(program_[first]).first(leading_),
                              program_.indices(program_[other]).first(leading_),
                              [&](Id a, Id b) { return are_same(program_, a, b); });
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
};

}  // namespace

LogForm log_form(const CallFacts& call, const Phase& phase, int array) {
  const layout::View& view = call.views[array];
  LogForm form{.key_dtype = position_dtype(view.size()), .is_counted = !changes_per_iteration(call, phase, array)};
  for (int leading = view.rank() - 1; leading >= 0 && view.size() > 0; --leading) {
    const RowMatcher rows(call, array, leading);
    if (rows.width > widest_row || !rows.matches(phase)) break;
    form.width = static_cast<int>(rows.width);
  }
  return form;
}

}  // namespace isobit::lang
