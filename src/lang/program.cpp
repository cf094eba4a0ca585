#include "lang/program.h"

#include <utility>

namespace isobit::lang {

Id Program::loop_of(Id id) const {
  for (id = code[id].region; id != none && !code[id].is_loop();) id = code[id].region;
  return id;
}

Id Program::break_of(Id loop) const {
  for (Id id = loop; id < code[loop].end; ++id) {
    if (code[id].kind == Kind::break_ && loop_of(id) == loop) return id;
  }
  return none;
}

bool Program::jumps_out(Id id) const {
  for (Id inner = id; inner < next(id); ++inner) {
    if (code[inner].is_jump() && loop_of(inner) < id) return true;
  }
  return false;
}

bool Program::nests_loop(Id first, Id last) const {
  return std::any_of(code.begin() + first, code.begin() + last, [&](const Statement& statement) {
    return statement.is_loop() && !statement.operands.empty() && statement.region >= first;
  });
}

Shape Program::extents(const Statement& access) const {
  if (access.is_indexed()) return Shape(arrays[access.slot].rank, 1);
  Shape all(arrays[access.slot].rank - access.shape().size(), 1);
  all.insert(all.end(), access.shape().begin(), access.shape().end());
  return all;
}

std::vector<Phase> split_into_phases(const Program& program, const Phase& block,
                                     const std::function<bool(Id)>& starts_phase) {
  std::vector<Phase> phases;
  bool is_closed = true;
  for (Id id = block.first; id < block.last; id = program.next(id)) {
    if (program[id].kind != Kind::total) {
      const bool is_alone = starts_phase(id);
      if (std::exchange(is_closed, is_alone) || is_alone) phases.push_back({id, id});
    }
    phases.back().last = program.next(id);
  }

  std::vector<bool> is_needed_later(program.size(), false);
  for (const Id cell : block.cells) is_needed_later[cell] = true;
  std::vector<Phase> busy;
  for (; !phases.empty(); phases.pop_back()) {
    Phase& phase = phases.back();
    bool has_effect = program.jumps_out(phase.first);
    for (Id id = phase.first; id < phase.last; ++id) {
      if (is_needed_later[id] && !program[id].is_host) phase.cells.push_back(id);
      has_effect = has_effect || program[id].changes_array() || program[id].kind == Kind::check;
      has_effect = has_effect || program[id].is_message();
    }
    if (!has_effect && phase.cells.empty()) continue;
    for (Id id = phase.first; id < phase.last; ++id) {
      for (const Id operand : program[id].operands) {
        if (operand != none) is_needed_later[operand] = true;
      }
    }
    busy.insert(busy.begin(), phase);
  }
  return busy;
}

}  // namespace isobit::lang
