#include "lang/analyze/influence.h"

#include "lang/analyze/conditions.h"

namespace isobit::lang {
namespace {

bool stores_somewhere(const Statement& statement) {
  return statement.changes_array() || statement.kind == Kind::store_local;
}

}  // namespace

Influence::Influence(const Program& program, Id loop, int array, std::vector<int> visits)
    : program_(program),
      loop_(loop),
      array_(array),
      visits_(std::move(visits)),
      intervals_(program.size(), Interval::of(int64)),
      states_(program.size()) {
  for (Id id = 0; id < program[loop].end; ++id) {
    const Statement& statement = program[id];
    if (statement.kind == Kind::number && statement.dtype == bool_) {
      const Int128 bit = encode("kernel", statement.number, bool_);
      intervals_[id] = {bit, bit};
    }
    if (id > loop && statement.is_jump()) jumps_.push_back(id);
    if (id > loop && (statement.kind == Kind::write || stores_somewhere(statement))) effects_.push_back(id);
  }
  // Variables, jumps and stores also bear on earlier statements, so this repeats until nothing changes.
  for (bool is_first = true, has_changed = true; has_changed; is_first = false) {
    has_changed = is_first;
    for (Id id = loop + 1; id < program[loop].end; ++id) {
      const Statement& statement = program[id];
      const State found = is_first && statement.kind == Kind::variable ? states_[statement.operands[0]]
                          : statement.is_host                          ? State()
                                                                       : of_statement(id);
      const State kept = is_first ? found : joined(states_[id], found);
      has_changed = has_changed || kept != states_[id];
      states_[id] = kept;
    }
  }
}

bool Influence::has_free_operands(Id id) const {
  return std::ranges::all_of(program_[id].operands, [&](Id operand) { return operand == none || is_free(operand); });
}

void Influence::add_facts(Id condition, bool holds, std::vector<Fact>& facts) const {
  constexpr int reach = 8;
  for_each_fact(program_, intervals_, condition, holds, reach, [&](Id id, bool is_true, bool is_compound) {
    const auto is_known = [&](const Fact& fact) { return fact.condition == id && fact.holds == is_true; };
    if (!is_compound && !is_free(id) && std::ranges::none_of(facts, is_known)) facts.push_back({id, is_true});
  });
}

std::optional<std::vector<Influence::Fact>> Influence::guards(Id id) const {
  std::vector<Fact> facts;
  for (Id region = program_[id].region; region > loop_; region = program_[region].region) {
    if (is_free(region)) continue;
    if (program_[region].is_loop()) return std::nullopt;
    add_facts(program_[region].operands[0], true, facts);
  }
  for (const Id jump : jumps_) {
    if (is_free(jump) || jump == id || !encloses(program_, program_.loop_of(jump), id)) continue;
    const bool continues = program_[jump].kind == Kind::continue_;
    if (continues && jump > id) continue;
    // After `if full: continue`, it is known that `full` is false.
    const Statement& branch = program_[program_[jump].region];
    if (!continues || branch.kind != Kind::branch || !encloses(program_, branch.region, id)) return std::nullopt;
    add_facts(branch.operands[0], false, facts);
  }
  return facts;
}

bool Influence::steers(Id id) const {
  const std::optional<std::vector<Fact>> facts = guards(id);
  return !facts || !facts->empty();
}

Influence::State Influence::of_variable(Id variable) const {
  State state = states_[program_[variable].operands[0]];
  for (const Id write : effects_) {
    if (program_[write].kind == Kind::write && program_[write].operands[0] == variable)
      state = joined(state, states_[write]);
  }
  // It could carry a value from one run of a visit to the next.
  return state.degree == Degree::shifted && state.visit != loop_ ? State{Degree::bound} : state;
}

Influence::State Influence::of_load(Id load) const {
  const int array = program_[load].slot;
  if (!has_free_operands(load)) return {Degree::bound};
  if (array == array_)
    return is_integer(program_[load].dtype) ? State{Degree::shifted, visits_[load]} : State{Degree::bound};
  const Id end = horizon(program_, loop_, load);
  const auto is_bound_change = [&](Id id) {
    return id < end && stores_somewhere(program_[id]) && program_[id].slot == array && !is_free(id);
  };
  return {std::ranges::any_of(effects_, is_bound_change) ? Degree::bound : Degree::free};
}

Influence::State Influence::of_op(Id id) const {
  const Statement& statement = program_[id];
  const std::vector<Id>& operands = statement.operands;
  if (has_free_operands(id)) return {};
  // Sums wrap around alike in every dtype that is at least as wide as the array's.
  if (!is_integer(statement.dtype) || itemsize(statement.dtype) < itemsize(program_.arrays[array_].dtype))
    return {Degree::bound};
  if (statement.is("astype")) return states_[operands[0]];
  if (statement.is("where") && is_free(operands[0])) return joined(states_[operands[1]], states_[operands[2]]);
  if ((statement.is("add") || statement.is("subtract")) && is_free(operands[1])) return states_[operands[0]];
  return statement.is("add") && is_free(operands[0]) ? states_[operands[1]] : State{Degree::bound};
}

Influence::State Influence::of_statement(Id id) const {
  const Statement& statement = program_[id];
  switch (statement.kind) {
    case Kind::apply: return of_op(id);
    case Kind::load:
    case Kind::load_local: return of_load(id);
    case Kind::variable: return of_variable(id);
    case Kind::read: return states_[statement.operands[0]];
    case Kind::write: return steers(id) ? State{Degree::bound} : states_[statement.operands[1]];
    case Kind::escape: return is_free(statement.slot) ? states_[statement.operands[0]] : State{Degree::bound};
    default: {
      const bool acts = statement.is_jump() || stores_somewhere(statement);
      return {has_free_operands(id) && !(acts && steers(id)) ? Degree::free : Degree::bound};
    }
  }
}

}  // namespace isobit::lang
