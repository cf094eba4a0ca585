#include "lang/program.h"

namespace isobit::lang {

Id Program::loop_of(Id id) const {
  for (id = code[id].region; id != none && !code[id].is_loop();) id = code[id].region;
  return id;
}

Shape Program::extents(const Statement& access) const {
  Shape all(arrays[access.slot].rank - access.shape().size(), 1);
  all.insert(all.end(), access.shape().begin(), access.shape().end());
  return all;
}

std::vector<Phase> split_into_phases(const Program& program) {
  std::vector<Phase> phases{{0, 0}};
  for (Id id = 0; id < program.size(); ++id) {
    const bool follows_loop = id > 0 && program[phases.back().first].kind == Kind::parallel &&
                              id >= program[phases.back().first].end && program[id].kind != Kind::total;
    if (program[id].kind == Kind::parallel || follows_loop) phases.push_back({id, id});
    phases.back().last = id + 1;
  }

  std::vector<bool> is_needed_later(program.size(), false);
  for (const Result& result : program.results) {
    if (result.value != none) is_needed_later[result.value] = true;
  }
  std::vector<Phase> busy;
  for (; !phases.empty(); phases.pop_back()) {
    Phase& phase = phases.back();
    bool has_effect = false;
    for (Id id = phase.first; id < phase.last; ++id) {
      if (is_needed_later[id] && !program[id].is_host) phase.cells.push_back(id);
      has_effect = has_effect || program[id].changes_array() || program[id].kind == Kind::check;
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
