#include "lang/analyze/sameness.h"

#include "lang/analyze/ranges.h"

namespace isobit::lang {

Id horizon(const Program& program, Id earlier, Id id) {
  Id end = id;
  for (Id loop = program.loop_of(id); loop > earlier; loop = program.loop_of(loop)) end = program[loop].end;
  return end;
}

bool may_change_between(const Program& program, int array, Id earlier, Id later) {
  return std::any_of(program.code.begin() + earlier + 1, program.code.begin() + horizon(program, earlier, later),
                     [&](const Statement& statement) { return statement.changes_array() && statement.slot == array; });
}

bool have_same_value(const Program& program, Id a, Id b, int depth) {
  if (a == b) return true;
  const Statement& x = program[a];
  const Statement& y = program[b];
  if (depth == 0 || x.kind != y.kind || x.dtype != y.dtype || x.slot != y.slot || x.op != y.op) return false;
  if (x.kind == Kind::number)
    return encode_parts("kernel", x.number, x.dtype) == encode_parts("kernel", y.number, y.dtype);
  if (x.kind == Kind::size) return x.axis == y.axis;
  if (x.kind == Kind::load ? may_change_between(program, x.slot, std::min(a, b), std::max(a, b))
                           : x.kind != Kind::apply) {
    return false;
  }
  return std::ranges::equal(x.operands, y.operands,
                            [&](Id p, Id q) { return have_same_value(program, p, q, depth - 1); });
}

Id before_widening(const Program& program, Id id) {
  if (!program[id].is("astype")) return id;
  const Id source = program[id].operands[0];
  const DType from = program[source].dtype;
  const DType to = program[id].dtype;
  const bool widens = Interval::is_tracked(from)
                          ? Interval::is_tracked(to) && Interval::of(from).within(Interval::of(to))
                          : is_float(from) && is_float(to) && itemsize(from) < itemsize(to);
  return widens || from == to ? before_widening(program, source) : id;
}

}  // namespace isobit::lang
