#include "lang/analyze/rewrite.h"

#include <map>

#include "lang/analyze/sameness.h"

namespace isobit::lang {
namespace {

/// Whether a load reads the element that a later store replaces.
bool reads_replaced(const Program& program, Id load, Id store) {
  const Statement& read = program[load];
  const Statement& write = program[store];
  const auto same_index = [&](Id a, Id b) { return have_same_value(program, a, b); };
  return read.kind == Kind::load && read.slot == write.slot && read.region == write.region &&
         std::ranges::equal(read.operands, program.indices(write), same_index) &&
         !may_change_between(program, write.slot, load, store);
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
  for (const Output& result : program.results) {
    if (result.value != none) ++users[result.value];
  }
  return users;
}

void move_to_host(Program& program, Id region) {
  for (Id id = region + 1; id < program[region].end; ++id) {
    Statement& statement = program.code[id];
    if (statement.kind == Kind::escape && (statement.slot == region || program.has_host_operands(id))) {
      statement.kind = Kind::apply;
      statement.op = &math::astype_op;
    }
    if (statement.kind == Kind::index) statement.is_host = statement.is_host || statement.region == region;
    if (statement.kind == Kind::apply) statement.is_host = program.has_host_operands(id);
  }
}

int add_array(Program& program, int variable, DType dtype, Id total = none) {
  program.arrays.push_back(
      {.name = program.variable_names[variable], .dtype = dtype, .rank = 0, .is_written = true, .total = total});
  return length(program.arrays) - 1;
}

void move_variables_to_arrays(Program& program, const Phase& block) {
  std::map<Id, int> arrays;
  for (Id id = block.first; id < block.last; id = program.next(id)) {
    Statement& statement = program.code[id];
    if (statement.kind != Kind::variable) continue;
    statement.slot = arrays[id] = add_array(program, statement.slot, statement.dtype);
    statement.kind = Kind::store;
  }
  for (Id id = block.first; id < block.last; ++id) {
    Statement& statement = program.code[id];
    if ((statement.kind != Kind::read && statement.kind != Kind::write) || !arrays.contains(statement.operands[0]))
      continue;
    statement.slot = arrays[statement.operands[0]];
    statement.kind = statement.kind == Kind::read ? Kind::load : Kind::store;
    statement.operands.erase(statement.operands.begin());
  }
}

/// A local array that the block itself declares outlives a launch. It becomes one of the call's.
void move_local_arrays(Program& program, const Phase& block, Id region) {
  for (Id id = block.last - 1; id >= block.first; --id) {
    Statement& statement = program.code[id];
    if (statement.kind < Kind::local || statement.kind > Kind::store_local) continue;
    ArrayInfo& info = program.arrays[statement.slot];
    if (program[info.declaration].region != region) continue;
    info.is_written = true;
    if (statement.kind == Kind::local) {
      clear(statement);
    } else {
      statement.kind = statement.kind == Kind::load_local ? Kind::load : Kind::store;
      statement.operands.erase(statement.operands.begin());
    }
  }
}

void move_leaf_to_array(Program& program, Id loop, Id total) {
  const int array = add_array(program, program[total].slot, program[total].dtype, total);
  for (Id id = loop; id < program[loop].end; ++id) {
    Statement& statement = program.code[id];
    if (statement.kind != Kind::accumulate || statement.slot != program[total].slot) continue;
    statement.kind = Kind::update;
    statement.slot = array;
    statement.op = &math::find_op(program[total].reduction->op);
  }
}

}  // namespace

void remove_unused(Program& program, Id first, std::span<const Id> kept) {
  std::vector<int> users = count_users(program);
  for (const Id id : kept) ++users[id];
  for (Id id = program.size() - 1; id >= first; --id) {
    Statement& statement = program.code[id];
    const Kind kind = statement.kind;
    const bool is_value = kind == Kind::apply || kind == Kind::read || kind == Kind::escape || kind == Kind::load ||
                          kind == Kind::load_local || (kind >= Kind::iota && kind <= Kind::load_tile);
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

Id region_of(const Program& program, const Phase& phase) {
  const Statement& first = program[phase.first];
  return first.kind == Kind::parallel || first.end == phase.last ? phase.first : none;
}

Program expand(const Program& program, const Phase& phase) {
  Program expanded = program;
  const Id region = region_of(program, phase);
  const Phase block = region == none ? phase : Phase{region + 1, program[region].end, phase.cells};
  if (region != none) move_to_host(expanded, region);
  for (Id total = block.last; total < phase.last; ++total) move_leaf_to_array(expanded, region, total);
  move_variables_to_arrays(expanded, block);
  move_local_arrays(expanded, block, program[block.first].region);
  find_updates(expanded, block.first, block.last);

  for (Id id = block.first; id < block.last; id = program.next(id)) {
    Statement& loop = expanded.code[id];
    if (loop.kind != Kind::serial || loop.operands.empty() || program.break_of(id) != none) continue;
    loop.kind = Kind::parallel;
    loop.slot = 0;
  }
  expanded.phases = split_into_phases(expanded, block, [&](Id id) {
    return expanded[id].kind == Kind::parallel || expanded.jumps_out(id) || expanded.nests_loop(id, program.next(id));
  });
  return expanded;
}

}  // namespace isobit::lang
