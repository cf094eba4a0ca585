#include "lang/record/simplify.h"

namespace isobit::lang {
namespace {

bool is_changed_between(const Program& program, int array, Id first, Id last) {
  return std::any_of(program.code.begin() + first, program.code.begin() + last,
                     [&](const Statement& statement) { return statement.changes_array() && statement.slot == array; });
}

/// Whether two statements are sure to give one value, as two loads of `cells[p]` do.
bool are_same(const Program& program, Id a, Id b, int depth = 4) {
  if (a == b) return true;
  const Statement& x = program[a];
  const Statement& y = program[b];
  const auto same_operand = [&](Id p, Id q) { return are_same(program, p, q, depth - 1); };
  if (depth == 0 || x.kind != y.kind || x.dtype != y.dtype || x.region != y.region) return false;
  if (x.kind == Kind::load && (x.slot != y.slot || is_changed_between(program, x.slot, std::min(a, b), std::max(a, b))))
    return false;
  return (x.kind == Kind::load || (x.kind == Kind::apply && x.op == y.op)) &&
         std::ranges::equal(x.operands, y.operands, same_operand);
}

/// Whether a load reads the element that a later store replaces.
bool reads_replaced(const Program& program, Id load, Id store) {
  const Statement& read = program[load];
  const Statement& write = program[store];
  const auto same_index = [&](Id a, Id b) { return are_same(program, a, b); };
  return read.kind == Kind::load && read.slot == write.slot && read.region == write.region &&
         std::ranges::equal(read.operands, program.indices(write), same_index) &&
         !is_changed_between(program, write.slot, load, store);
}

void clear(Statement& statement) {
  statement.kind = Kind::nothing;
  statement.operands.clear();
}

std::vector<int> count_users(const Program& program) {
  std::vector<int> users(program.size(), 0);
  for (const Statement& statement : program.code) {
    for (const Id operand : statement.operands) {
      if (operand != none) ++users[operand];
    }
  }
  for (const Result& result : program.results) {
    if (result.value != none) ++users[result.value];
  }
  return users;
}

}  // namespace

void remove_unused(Program& program, Id first, Id last, std::span<const Id> kept) {
  std::vector<int> users = count_users(program);
  for (const Id id : kept) ++users[id];
  for (Id id = last - 1; id >= first; --id) {
    Statement& statement = program.code[id];
    const Kind kind = statement.kind;
    const bool is_value = kind == Kind::apply || kind == Kind::read || kind == Kind::escape || kind == Kind::load ||
                          (kind >= Kind::iota && kind <= Kind::load_tile);
    if (!is_value || statement.is_host || users[id] > 0) continue;
    for (const Id operand : statement.operands) {
      if (operand != none) --users[operand];
    }
    clear(statement);
  }
}

void find_updates(Program& program, Id first, Id last) {
  const std::vector<int> users = count_users(program);
  for (Id id = first; id < last; ++id) {
    Statement& store = program.code[id];
    if (store.kind != Kind::store || is_half(program.arrays[store.slot].dtype)) continue;
    const Id result = store.operands.back();
    Statement& value = program.code[result];
    const bool subtracts = value.is("subtract");
    const bool combines = subtracts || value.is("add") || value.is("maximum") || value.is("minimum");
    if (!combines || users[result] > 1 || value.region != store.region) continue;
    for (int side = 0; side < (subtracts ? 1 : 2); ++side) {
      const Id old = value.operands[side];
      const Id term = value.operands[1 - side];
      if (users[old] > 1 || program[term].dtype != value.dtype || !reads_replaced(program, old, id)) continue;
      store.kind = Kind::update;
      store.op = subtracts ? &math::find_op("add") : value.op;
      clear(program.code[old]);
      if (subtracts) {
        value.op = &math::find_op("negative");
        value.operands = {term};
      } else {
        store.operands.back() = term;
        clear(value);
      }
      break;
    }
  }
}

}  // namespace isobit::lang
