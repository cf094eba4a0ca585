#include "lang/analyze/counters.h"

#include <array>
#include <cmath>

#include "lang/analyze/influence.h"
#include "lang/analyze/role.h"
#include "lang/analyze/slots.h"

namespace isobit::lang {
namespace {

using CounterRule = Counter::Rule;

struct Relation {
  std::string_view name;
  std::string_view mirrored;
  std::string_view negated;
  /// The rules of `if element <relation> v: element = v`. Where the relation is no order, they are `last`.
  CounterRule of_floats = CounterRule::last;
  CounterRule of_integers = CounterRule::last;
};

constexpr std::array<Relation, 6> relations{{
    {"less", "greater", "greater_equal", CounterRule::greater, CounterRule::maximum},
    {"less_equal", "greater_equal", "greater", CounterRule::greater_equal, CounterRule::maximum},
    {"greater", "less", "less_equal", CounterRule::less, CounterRule::minimum},
    {"greater_equal", "less_equal", "less", CounterRule::less_equal, CounterRule::minimum},
    {"equal", "equal", "not_equal"},
    {"not_equal", "not_equal", "equal"},
}};

const Relation* find_relation(std::string_view name) {
  const auto* found = std::ranges::find(relations, name, &Relation::name);
  return found != relations.end() ? found : nullptr;
}

bool have_same_indices(const Program& program, Id a, Id b) {
  return std::ranges::equal(program.indices(program[a]), program.indices(program[b]),
                            [&](Id p, Id q) { return have_same_value(program, p, q); });
}

/// Whether a value is the same in all trips of the loops inside `loop`.
bool is_steady(const Program& program, Id loop, Id id, int depth = 12) {
  const Statement& statement = program[id];
  if (statement.is_host || program.loop_of(id) <= loop) return true;
  const bool is_pure = statement.kind == Kind::apply ||
                       (statement.kind == Kind::load && !may_change_between(program, statement.slot, loop, id));
  return depth > 0 && is_pure &&
         std::ranges::all_of(statement.operands, [&](Id each) { return is_steady(program, loop, each, depth - 1); });
}

/// Finds the reach, and names each access's visit: by its opener, or by the loop if an iteration has just one.
std::vector<int> find_visits(const Program& program, Id loop, Counter& counter) {
  std::vector<int> visits(program.size(), loop);
  const std::vector<Id>& accesses = counter.accesses;
  const std::span<const Id> model = program.indices(program[accesses[0]]);
  const auto keeps_to_it = [&](Id id) {
    return have_same_indices(program, accesses[0], id) &&
           std::ranges::all_of(program.indices(program[id]), [&](Id index) { return is_steady(program, loop, index); });
  };
  if (std::ranges::all_of(accesses, keeps_to_it)) {
    if (std::ranges::any_of(model, [&](Id index) { return !program[index].is_host; }))
      counter.reach = Counter::Reach::single;
    return visits;
  }

  counter.reach = Counter::Reach::bounded;
  const auto continues = [&](Id opener, Id id) {
    const Id end = horizon(program, opener, id);
    const auto agrees = [&](Id other) {
      return other < id || other > end || have_same_indices(program, opener, other);
    };
    return encloses(program, program[opener].region, id) && std::ranges::all_of(accesses, agrees);
  };
  for (const Id id : accesses) {
    if (counter.openers.empty() || !continues(counter.openers.back(), id)) counter.openers.push_back(id);
    visits[id] = counter.openers.back();
    for (Id inner = program.loop_of(visits[id]); inner > loop; inner = program.loop_of(inner)) {
      if (program[inner].operands.empty() || !program.has_host_operands(inner)) counter.reach = Counter::Reach::counted;
    }
  }
  return visits;
}

class CounterMatcher {
 public:
  CounterMatcher(const Program& program, Id loop, Counter accessed)
      : program_(program),
        loop_(loop),
        counter_(std::move(accessed)),
        dtype_(program.arrays[counter_.array].dtype),
        visits_(find_visits(program, loop, counter_)),
        influence_(program, loop, counter_.array, visits_) {}

  std::optional<Counter> match() {
    std::optional<Change> common;
    bool counts_by_one = true;
    for (const Id id : counter_.accesses) {
      if (!is_foreseen(id)) return std::nullopt;
      if (!program_[id].changes_array()) continue;
      const std::optional<Change> change = match_change(id);
      if (!change || (common && !agree(*change, *common))) return std::nullopt;
      common = change;
      counts_by_one = counts_by_one && adds_one(id);
    }
    if (!common || (common->rule == CounterRule::add && !is_integer(dtype_))) return std::nullopt;
    counter_.rule = common->rule;
    counter_.guard = common->guard;
    if (counts_by_one) counter_.slots = find_slots(program_, loop_, counter_, visits_);
    return counter_;
  }

  const Influence& influence() const { return influence_; }

 private:
  struct Change {
    CounterRule rule;
    std::optional<Counter::Guard> guard{};
  };

  bool agree(const Change& a, const Change& b) const {
    if (a.rule != b.rule || !a.guard || !b.guard) return a.rule == b.rule && !a.guard && !b.guard;
    const auto [first, second] = std::minmax(a.guard->bound, b.guard->bound);
    return a.guard->op == b.guard->op && (first == none ? second == none : have_same_value(program_, first, second));
  }

  /// It says `element <relation> other`. With none, the other is 0.
  struct Test {
    const Relation* relation;
    Id load;
    Id other;
  };

  bool is_own_load(Id id) const { return program_[id].kind == Kind::load && program_[id].slot == counter_.array; }

  /// Whether a value is the element that a change is about to replace.
  bool is_current(Id value, Id change) const {
    const Id load = before_widening(program_, value);
    return is_own_load(load) && visits_[load] == visits_[change] &&
           !may_change_between(program_, counter_.array, load, change);
  }

  bool adds_one(Id change) const {
    const auto is_one = [&](Id id) {
      const Statement& number = program_[before_widening(program_, id)];
      return number.kind == Kind::number && is_integer(number.dtype) &&
             encode("kernel", number.number, number.dtype) == 1;
    };
    const Id value = program_[change].operands.back();
    if (program_[change].kind == Kind::update) return program_[change].op == &math::find_op("add") && is_one(value);
    const Statement& sum = program_[program_[value].is("astype") ? program_[value].operands[0] : value];
    return sum.is("add") && ((is_current(sum.operands[0], change) && is_one(sum.operands[1])) ||
                             (is_current(sum.operands[1], change) && is_one(sum.operands[0])));
  }

  std::optional<Test> as_test(Influence::Fact fact) const {
    const Statement& condition = program_[fact.condition];
    Test test{find_relation("not_equal"), condition.is("astype") ? condition.operands[0] : fact.condition, none};
    if (const Relation* relation = condition.kind == Kind::apply ? find_relation(condition.op->name) : nullptr) {
      const int side = influence_.is_free(condition.operands[0]) ? 1 : 0;
      test = {side == 0 ? relation : find_relation(relation->mirrored), condition.operands[side],
              condition.operands[1 - side]};
      if (!influence_.is_free(test.other)) return std::nullopt;
    }
    // A NaN fails both a comparison and its opposite.
    if (!is_own_load(before_widening(program_, test.load)) || (!fact.holds && is_float(dtype_))) return std::nullopt;
    if (!fact.holds) test.relation = find_relation(test.relation->negated);
    return test;
  }

  /// Whether a rehearsal knows the element of an access, and meets its visit whenever the loop does.
  bool is_foreseen(Id id) {
    const auto is_free = [&](Id index) { return influence_.is_free(index); };
    if (!std::ranges::all_of(program_.indices(program_[id]), is_free)) return false;
    if (counter_.reach != Counter::Reach::single) return !counter_.opens(id) || !influence_.steers(id);
    const auto precedes = [&](Id other) { return other < id && encloses(program_, program_[other].region, id); };
    if (std::ranges::any_of(counter_.accesses, precedes)) return true;
    const std::optional<std::vector<Influence::Fact>> facts = influence_.guards(id);
    if (facts && facts->empty()) counter_.openers.push_back(id);
    const auto has_loaded = [&](Influence::Fact fact) { return as_test(fact).has_value(); };
    return facts && (facts->empty() || std::ranges::any_of(*facts, has_loaded));
  }

  /// The value under a cast to the counter's dtype, which the call must then show to lose nothing.
  Id before_narrowing(Id id) {
    id = before_widening(program_, id);
    if (!program_[id].is("astype") || !Interval::is_tracked(dtype_) || dtype_ == bool_) return id;
    const Id source = program_[id].operands[0];
    return Interval::is_tracked(program_[source].dtype) ? before_widening(program_, source) : id;
  }

  /// The rule of `if <test>: element = value`, where the test compares the two.
  std::optional<Change> match_contest(const Test& test, Id value) {
    if (test.other == none || test.relation->of_floats == CounterRule::last) return std::nullopt;
    const Id rival = before_widening(program_, test.other);
    if (!have_same_value(program_, rival, before_widening(program_, value))) {
      if (!have_same_value(program_, rival, before_narrowing(value))) return std::nullopt;
      counter_.narrowed.push_back(rival);
    }
    return Change{is_float(dtype_) ? test.relation->of_floats : test.relation->of_integers};
  }

  /// Whether a value is the element after any number of `op`s with free values, as in `max(element, a, b)`.
  bool is_extreme(Id id, const math::ElementwiseOp* op, Id change, int depth = 8) {
    if (is_current(id, change)) return true;
    const Statement& value = program_[before_widening(program_, id)];
    if (depth == 0 || value.kind != Kind::apply || value.op != op) return false;
    const int own = influence_.is_free(value.operands[0]) ? 1 : 0;
    const Id rival = value.operands[1 - own];
    if (value.dtype != dtype_ && !is_float(dtype_)) counter_.narrowed.push_back(rival);
    return influence_.is_free(rival) && is_extreme(value.operands[own], op, change, depth - 1);
  }

  /// The rule of `element = max(element, v)`, or of `element = v if v > element else element`.
  std::optional<Change> match_choice(Id change) {
    const Id stored = program_[change].operands.back();
    // Rounding keeps the order of floats.
    const bool rounds = is_float(dtype_) && program_[stored].is("astype");
    const Id chosen = rounds ? program_[stored].operands[0] : before_narrowing(stored);
    const Statement& value = program_[chosen];
    if ((value.is("maximum") || value.is("minimum")) && is_extreme(chosen, value.op, change))
      return Change{value.is("maximum") ? CounterRule::maximum : CounterRule::minimum};
    if (rounds || !value.is("where")) return std::nullopt;

    const auto arm = [&](Id id) { return program_[id].kind == Kind::escape ? program_[id].operands[0] : id; };
    const std::array arms{arm(value.operands[1]), arm(value.operands[2])};
    const int own = is_current(arms[0], change) ? 0 : 1;
    const Id rival = arms[1 - own];
    if (!is_current(arms[own], change) || !influence_.is_free(rival)) return std::nullopt;
    if (value.dtype != dtype_) counter_.narrowed.push_back(rival);
    const std::optional<Test> test = as_test({value.operands[0], own == 1});
    const std::optional<Change> found =
        test && is_current(test->load, change) ? match_contest(*test, rival) : std::nullopt;
    // A visit that keeps its element counts as a change here, and must not win a tie of -0 with +0.
    if (found && (found->rule == CounterRule::greater_equal || found->rule == CounterRule::less_equal))
      return std::nullopt;
    return found;
  }

  std::optional<Change> match_unguarded(Id change) {
    const Statement& statement = program_[change];
    const Id value = statement.operands.back();
    if (statement.kind == Kind::update) {
      const std::string_view op = statement.op->name;
      if (!influence_.is_free(value) || (op != "add" && op != "maximum" && op != "minimum")) return std::nullopt;
      return Change{op == "add" ? CounterRule::add : op == "maximum" ? CounterRule::maximum : CounterRule::minimum};
    }
    if (influence_.is_free(value)) return Change{CounterRule::last};
    return influence_.is_shifted(value, change) ? Change{CounterRule::add} : match_choice(change);
  }

  std::optional<Change> match_change(Id change) {
    const std::optional<std::vector<Influence::Fact>> facts = influence_.guards(change);
    if (!facts || facts->size() > 1) return std::nullopt;
    if (facts->empty()) return match_unguarded(change);
    const std::optional<Test> test = as_test(facts->front());
    if (!test || !is_current(test->load, change)) return std::nullopt;
    const Id value = program_[change].operands.back();
    const bool replaces = program_[change].kind == Kind::store && influence_.is_free(value);
    if (const std::optional<Change> contest = replaces ? match_contest(*test, value) : std::nullopt) return contest;

    const bool is_known = test->other == none || program_[test->other].is_host;
    if (!is_known || !Interval::is_tracked(dtype_) || (!replaces && !adds_one(change))) return std::nullopt;
    return Change{replaces ? CounterRule::first : CounterRule::add, Counter::Guard{test->relation->name, test->other}};
  }

  const Program& program_;
  Id loop_;
  Counter counter_;
  DType dtype_;
  std::vector<int> visits_;
  Influence influence_;
};

std::optional<Counter> accessed(const Program& program, Id loop, int array) {
  Counter counter{.array = array};
  for (Id id = loop; id < program[loop].end; ++id) {
    if (program[id].accesses() && program[id].slot == array) counter.accesses.push_back(id);
  }
  // Matching takes time in the square of the accesses.
  constexpr int most_accesses = 256;
  if (program[loop].slot > 0 || is_complex(program.arrays[array].dtype) || length(counter.accesses) > most_accesses)
    return std::nullopt;
  return counter;
}

/// Whether a check lies in a `while` loop of a rehearsal, which could then go on for ever without it.
bool may_end_a_while_loop(const Program& program, const Liveness& needs, Id check) {
  for (Id loop = program.loop_of(check); program[loop].kind != Kind::parallel; loop = program.loop_of(loop)) {
    if (program[loop].operands.empty() && needs.is_live[loop]) return true;
  }
  return false;
}

/// How often a statement may run in the whole of the loops around it, from the loop `first` inward.
double most_runs(const CallFacts& call, Id id, Id first) {
  const Program& program = call.program;
  double runs = 1;
  for (Id loop = program.loop_of(id); loop >= first; loop = program.loop_of(loop)) {
    if (program[loop].operands.empty()) return HUGE_VAL;
    for (const Id count : program[loop].operands)
      runs *= static_cast<double>(std::max<Int128>(call.ranges->intervals[count].high, 0));
    if (program[loop].kind == Kind::parallel) break;
  }
  return runs;
}

}  // namespace

std::optional<Counter> match_counter(const Program& program, Id loop, int array) {
  std::optional<Counter> counter = accessed(program, loop, array);
  return counter ? CounterMatcher(program, loop, std::move(*counter)).match() : std::nullopt;
}

std::optional<Counter> find_counter(const Program& program, const Phase& phase, int array) {
  std::optional<Counter> counter = accessed(program, phase.first, array);
  if (!counter) return std::nullopt;
  CounterMatcher matcher(program, phase.first, std::move(*counter));
  counter = matcher.match();
  if (!counter) return std::nullopt;

  std::vector<Note> unproven(program.size());
  for (Id id = 0; id < program.size(); ++id) unproven[id].is_unproven = program[id].kind == Kind::check;
  const Liveness needs = find_live(program, phase, unproven, {.pass = Role::Pass::visit, .scanned = {array}});
  for (int other = 0; other < length(program.arrays); ++other) {
    if (other != array && needs.is_read[other]) counter->inputs.push_back(other);
  }
  // A guard lets more through in a rehearsal than in the loop.
  for (Id id = phase.first + 1; id < program[phase.first].end; ++id) {
    const Statement& statement = program[id];
    const Influence& influence = matcher.influence();
    const bool can_fail = statement.kind == Kind::check || statement.kind == Kind::stop;
    if (can_fail && !needs.is_live[id] && may_end_a_while_loop(program, needs, id))
      counter->hidden_checks.push_back(id);
    if (!needs.is_live[id]) continue;
    if (statement.is_loop() && influence.steers(id + 1)) return std::nullopt;
    // A visit's opener makes the checks of the counter itself.
    if (statement.kind == Kind::check && statement.slot != array && (!influence.is_free(id) || influence.steers(id)))
      counter->hidden_checks.push_back(id);
  }
  return counter;
}

Interval Counter::passing(const CallFacts& call) const {
  const Interval all = Interval::of(call.program.arrays[array].dtype);
  if (!guard) return all;
  const Int128 bound = guard->bound != none ? call.ranges->intervals[guard->bound].low : 0;
  const std::string_view op = guard->op;
  if (op == "equal") return all & Interval{bound, bound};
  if (op == "not_equal") return {all.low + (bound == all.low ? 1 : 0), all.high - (bound == all.high ? 1 : 0)};
  const int gap = op.ends_with("equal") ? 0 : 1;
  return all & (op.starts_with("less") ? Interval{all.low, bound - gap} : Interval{bound + gap, all.high});
}

bool Counter::holds(const CallFacts& call) const {
  const Program& program = call.program;
  const std::vector<Interval>& intervals = call.ranges->intervals;
  const Interval all = Interval::of(program.arrays[array].dtype);
  if (call.views[array].size() == 0 ||
      std::ranges::any_of(narrowed, [&](Id id) { return !intervals[id].within(all); }) ||
      std::ranges::any_of(hidden_checks, [&](Id id) { return call.ranges->notes[id].is_unproven; })) {
    return false;
  }
  const std::span<const Id> indices = program.indices(program[accesses[0]]);
  for (int axis = 0; reach == Reach::fixed && axis < length(indices); ++axis) {
    if (!intervals[indices[axis]].within({0, call.views[array].shape[axis] - 1})) return false;
  }
  if (!guard) return true;
  const Interval open = passing(call);
  if (rule == Rule::add) return guard->op.starts_with("less") && !open.is_empty() && open.high < all.high;
  return std::ranges::all_of(accesses, [&](Id id) {
    return !program[id].changes_array() || (intervals[program[id].operands.back()] & open).is_empty();
  });
}

double Counter::visits_per_iteration(const CallFacts& call) const {
  if (reach != Reach::bounded) return 1;
  Id loop = call.program.loop_of(openers[0]);
  while (call.program[loop].kind != Kind::parallel) loop = call.program.loop_of(loop);
  double visits = 0;
  for (const Id opener : openers) visits += most_runs(call, opener, loop + 1);
  return visits;
}

bool Counter::separates(const CallFacts& call, int other) const {
  const auto found = std::ranges::find(slots, other, &Slots::array);
  if (found == slots.end()) return false;
  // A counter that wraps around gives out a slot twice, unless an index is out of range before that.
  const int width = bit_width(call.program.arrays[array].dtype);
  const double period = std::ldexp(1.0, width);
  const auto size = static_cast<double>(call.views[other].shape[found->axis]);
  if (guard || width == 64 || (width == 32 && found->uses_all && size < period)) return true;
  double taken = 0;
  for (const Id id : accesses) taken += call.program[id].changes_array() ? most_runs(call, id, 0) : 0;
  return taken < period;
}

}  // namespace isobit::lang
