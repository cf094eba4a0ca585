#include "lang/analyze/expand.h"

#include <map>

#include "lang/record/simplify.h"

namespace isobit::lang {
namespace {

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
