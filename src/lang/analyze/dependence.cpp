#include "lang/analyze/dependence.h"

#include <array>
#include <numeric>
#include <utility>

#include "lang/analyze/conditions.h"
#include "lang/analyze/constraints.h"

namespace isobit::lang {
namespace {

constexpr int most_keys = 64;
/// After this many cases for the accesses to one array, the solver gives up and leaves the question to a rehearsal.
constexpr int most_cases = 1 << 13;

/// Whether a value is the loop's index along `axis`, perhaps plus or minus numbers that the host knows.
bool is_shifted_index(const Program& program, Id id, Id loop, int axis) {
  const Statement& statement = program[id];
  if (!statement.is("add") && !statement.is("subtract")) return id == loop + 1 + axis;
  const int fixed = program[statement.operands[0]].is_host ? 0 : 1;
  return program[statement.operands[fixed]].is_host &&
         is_shifted_index(program, statement.operands[1 - fixed], loop, axis);
}

/// Most kernels index by the loop's own indices, and so need no solver.
bool keep_to_own_elements(const Program& program, Id loop, std::span<const Id> accesses) {
  const std::span<const Id> model = program.indices(program[accesses[0]]);
  unsigned told = 0;
  for (int axis = 0; axis < length(model); ++axis) {
    const auto agrees = [&](Id id) {
      return program[id].operands[axis] == model[axis] && program.extents(program[id])[axis] == 1;
    };
    if (!std::ranges::all_of(accesses, agrees)) continue;
    for (int own = 0; own < length(program[loop].operands); ++own)
      told |= is_shifted_index(program, model[axis], loop, own) ? 1U << own : 0;
  }
  return told == low_bits(length(program[loop].operands));
}

/// Whether the intervals alone keep two accesses apart along some axis.
bool lie_apart(const CallFacts& call, Id a, Id b) {
  const auto reach = [&](Id access, int axis) {
    const Interval first = call.ranges->intervals[call.program[access].operands[axis]];
    return first.is_empty() ? first
                            : Interval{first.low, first.high + call.program.extents(call.program[access])[axis] - 1};
  };
  for (int axis = 0; axis < call.program.arrays[call.program[a].slot].rank; ++axis) {
    if ((reach(a, axis) & reach(b, axis)).is_empty()) return true;
  }
  return false;
}

/// Keeps one of each set of accesses that touch the same elements, and prefers one that changes them.
std::vector<Id> distinct(const Program& program, const std::vector<Id>& accesses) {
  std::map<std::tuple<Id, std::vector<Id>, Id>, Id> kept;
  for (const Id id : accesses) {
    const Statement& access = program[id];
    const std::span<const Id> indices = program.indices(access);
    Id& first = kept.try_emplace({access.region, {indices.begin(), indices.end()}, access.is_tile() ? id : none}, id)
                    .first->second;
    if (access.changes_array() && !program[first].changes_array()) first = id;
  }
  std::vector<Id> ids;
  ids.reserve(kept.size());
  for (const auto& each : kept) ids.push_back(each.second);
  std::ranges::sort(ids);
  return ids;
}

}  // namespace

/// What the models of two accesses share. A `min`, a `max` or a `where` is one of its two operands, and each set of
/// such choices is a case of its own.
struct SolverCase {  // NOLINT(misc-use-internal-linkage): Dependence::Model holds one
  static constexpr int most_choices = 5;

  /// A bit for each choice, in the order that the models meet them.
  unsigned choices;
  int made = 0;
  Constraints constraints{};
  /// The values that all iterations share.
  std::map<Id, Affine> fixed{};
  /// The constraints allow only what can happen.
  bool is_exact = true;

  std::optional<bool> choose() {
    if (made == most_choices) return std::nullopt;
    return (choices >> made++ & 1) != 0;
  }

  /// Whether two different iterations can meet the constraints. They differ first along some axis.
  bool allows(const std::vector<Affine>& a, const std::vector<Affine>& b, bool is_symmetric) {
    const auto may_precede = [&](const Affine& earlier, const Affine& later) {
      Constraints ordered = constraints;
      ordered.at_most(earlier, later, 1);
      return ordered.may_hold();
    };
    for (int axis = 0; axis < length(a); ++axis) {
      if (may_precede(a[axis], b[axis]) || (!is_symmetric && may_precede(b[axis], a[axis]))) return true;
      constraints.equal(a[axis], b[axis]);
    }
    return false;
  }
};

/// States as constraints what is known where one iteration makes one access. Whatever is not affine is an unknown
/// within its interval, so the constraints allow at least what can happen.
class Dependence::Model {
 public:
  Model(const Dependence& loop, const CallFacts& call, SolverCase& shared, Id access)
      : loop_(loop),
        program_(call.program),
        intervals_(call.ranges->intervals),
        case_(shared),
        constraints_(shared.constraints) {
    const Statement& statement = program_[access];
    const int rank = program_.arrays[statement.slot].rank;
    TileIndex place;
    for (const int64_t size : statement.shape()) place.push_back(unknown({0, size - 1}));
    for (int axis = 0; axis < rank; ++axis) {
      const int along = statement.is_indexed() ? -1 : axis - (rank - length(place));
      element.push_back(sum(value(statement.operands[axis], place), 1, along >= 0 ? place[along] : Affine()));
      constraints_.within(element.back(), {0, call.views[statement.slot].shape[axis] - 1});
    }
    if (statement.is_tile() && statement.operands[rank] != none) assume(statement.operands[rank], true, place);
    for (Id region = statement.region; region != loop.loop_; region = program_[region].region) {
      if (program_[region].kind == Kind::branch) assume(program_[region].operands[0], true, {});
    }
    for (int axis = 0; axis < length(program_[loop.loop_].operands); ++axis)
      iteration.push_back(value(loop.loop_ + 1 + axis));
  }

  std::vector<Affine> element;
  std::vector<Affine> iteration;

 private:
  /// An element's indices in a tile.
  using TileIndex = std::vector<Affine>;

  static constexpr int deepest = 16;

  Affine unknown(Interval bounds) {
    const Affine x = constraints_.unknown();
    constraints_.within(x, bounds);
    return x;
  }
  Affine sum(const Affine& a, Int128 coefficient, const Affine& b) {
    std::optional<Affine> total = combine(1, a, coefficient, b);
    return total ? std::move(*total) : constraints_.unknown();
  }
  Affine opaque(Id id) {
    case_.is_exact = false;
    return unknown(intervals_[id]);
  }

  Affine value(Id id, const TileIndex& place = {}, int depth = deepest) {
    if (intervals_[id].is_point()) return {intervals_[id].low};
    if (program_[id].is_tile()) return derive(id, place, depth);
    std::map<Id, Affine>& known = loop_.changes_[id] == Change::never ? case_.fixed : own_;
    const Id original = loop_.originals_[id];
    if (const auto found = known.find(original); found != known.end()) return found->second;
    return known[original] = derive(id, {}, depth);
  }

  static TileIndex through(const Statement& view, int rank, const TileIndex& place) {
    TileIndex inner(rank);
    for (int axis = 0; axis < length(view.integers); ++axis) {
      if (view.integers[axis] >= 0) inner[view.integers[axis]] = place[axis];
    }
    return inner;
  }

  Affine derive(Id id, const TileIndex& place, int depth) {
    const Statement& statement = program_[id];
    if (statement.kind == Kind::index) return index(id, depth);
    if (depth <= 0 || (statement.is_tile() && !statement.is_generated())) return opaque(id);
    if (statement.kind == Kind::iota) return place[statement.axis];
    // Only a `where` that has chosen it, or code that a jump would have skipped, uses what escapes from a branch.
    if (statement.kind == Kind::escape) return value(statement.operands[0], place, depth - 1);
    if (statement.kind == Kind::view) {
      const Id source = statement.operands[0];
      return value(source, through(statement, length(program_[source].shape()), place), depth - 1);
    }
    const auto is_tracked = [&](Id each) { return Interval::is_tracked(program_[each].dtype); };
    if (statement.kind != Kind::apply || statement.dtype == bool_ || !is_tracked(id) ||
        !std::ranges::all_of(statement.operands, is_tracked)) {
      return opaque(id);
    }
    const std::optional<Affine> exact = apply(statement, place, depth - 1);
    if (!exact) return opaque(id);
    const Interval whole = Interval::of(statement.dtype);
    if (!whole.within(intervals_[id])) return *exact;
    // Nothing bounds the result, so it may have wrapped around.
    const Affine wrapped = unknown(whole);
    constraints_.equal(wrapped, sum(*exact, whole.high - whole.low + 1, constraints_.unknown()));
    return wrapped;
  }

  Affine index(Id id, int depth) {
    const std::vector<Id>& bounds = program_[id].operands;
    const Interval step = intervals_[bounds[2]];
    const Affine at = unknown(intervals_[id]);
    case_.is_exact = case_.is_exact && depth > 0 && step.is_point();
    if (depth <= 0 || (step.low <= 0 && step.high >= 0)) return at;
    const Affine start = value(bounds[0], {}, depth - 1);
    const Affine stop = value(bounds[1], {}, depth - 1);
    step.low > 0 ? constraints_.at_most(start, at) : constraints_.at_most(at, start);
    step.low > 0 ? constraints_.at_most(at, stop, 1) : constraints_.at_most(stop, at, 1);
    if (step.is_point() && step.low != 1) constraints_.equal(at, sum(start, step.low, constraints_.unknown()));
    return at;
  }

  /// Gives the op's result as it would be if integers did not wrap around.
  std::optional<Affine> apply(const Statement& statement, const TileIndex& place, int depth) {
    const std::string_view op = statement.op->name;
    const auto operand = [&](int position) { return value(statement.operands[position], place, depth); };
    if (op == "astype" || op == "positive") return operand(0);
    if (op == "negative") return sum({}, -1, operand(0));
    if (op == "add" || op == "subtract") return sum(operand(0), op == "add" ? 1 : -1, operand(1));
    if (const std::optional<bool> holds = op == "where" ? case_.choose() : std::nullopt) {
      assume(statement.operands[0], *holds, place, depth);
      return operand(*holds ? 1 : 2);
    }
    if (statement.operands.size() != 2) return std::nullopt;

    const Interval left = intervals_[statement.operands[0]];
    const Interval right = intervals_[statement.operands[1]];
    if (op == "minimum" || op == "maximum") return extreme(op == "minimum", operand(0), left, operand(1), right);
    const bool swaps = left.is_point() && (op == "multiply" || op == "bitwise_and");
    if (!swaps && !right.is_point()) return std::nullopt;
    return by_constant(op, operand(swaps ? 1 : 0), swaps ? left.low : right.low, 8 * itemsize(statement.dtype));
  }

  Affine extreme(bool is_least, const Affine& a, Interval of_a, const Affine& b, Interval of_b) {
    if (of_a.high <= of_b.low) return is_least ? a : b;
    if (of_b.high <= of_a.low) return is_least ? b : a;
    const std::optional<bool> takes_a = case_.choose();
    case_.is_exact = case_.is_exact && takes_a.has_value();
    const Affine chosen = !takes_a ? unknown(of_a | of_b) : *takes_a ? a : b;
    for (const Affine& each : {a, b})
      is_least ? constraints_.at_most(chosen, each) : constraints_.at_most(each, chosen);
    return chosen;
  }

  std::optional<Affine> by_constant(std::string_view op, const Affine& x, Int128 constant, int width) {
    if (op == "multiply") return sum({}, constant, x);
    const bool shifts = op == "bitwise_left_shift" || op == "bitwise_right_shift";
    const bool masks = op == "bitwise_and" && (constant & (constant + 1)) == 0;
    if (constant < 0 || (shifts && constant >= width)) return std::nullopt;
    const Int128 divisor = shifts ? Int128{1} << static_cast<int>(constant) : masks ? constant + 1 : constant;
    if (op == "bitwise_left_shift") return sum({}, divisor, x);
    if (divisor == 0 || (!shifts && !masks && op != "floor_divide" && op != "remainder")) return std::nullopt;
    const Affine quotient = constraints_.unknown();
    const Affine rest = sum(x, -divisor, quotient);
    constraints_.within(rest, {0, divisor - 1});
    return masks || op == "remainder" ? rest : quotient;
  }

  void assume(Id condition, bool is_true, const TileIndex& place, int depth = deepest) {
    constexpr int reach = 8;
    for_each_fact(program_, intervals_, condition, is_true, reach, [&](Id id, bool holds, bool is_compound) {
      const Statement& fact = program_[id];
      if (intervals_[id].is_point()) return constraints_.equal({intervals_[id].low}, {holds ? 1 : 0});
      if (fact.kind == Kind::view)
        return assume(fact.operands[0], holds, through(fact, length(program_[fact.operands[0]].shape()), place), depth);
      if (!is_compound && !compare(fact, holds, place, depth)) case_.is_exact = false;
    });
  }

  /// Returns whether the constraints now say all that the fact does.
  bool compare(const Statement& fact, bool holds, const TileIndex& place, int depth) {
    if (fact.kind != Kind::apply || fact.operands.size() > 2 || !Interval::is_tracked(program_[fact.operands[0]].dtype))
      return false;
    // A cast to bool compares with 0, which `none` stands for.
    const bool is_cast = fact.is("astype");
    const auto bounds = [&](Id id) { return id == none ? Interval{0, 0} : intervals_[id]; };
    const auto side = [&](Id id) { return id == none ? Affine() : value(id, place, depth); };
    return for_each_order(is_cast ? "not_equal" : fact.op->name, holds, fact.operands[0],
                          is_cast ? none : fact.operands.back(), bounds,
                          [&](Id small, Id large, int gap) { constraints_.at_most(side(small), side(large), gap); });
  }

  const Dependence& loop_;
  const Program& program_;
  const std::vector<Interval>& intervals_;
  SolverCase& case_;
  Constraints& constraints_;
  std::map<Id, Affine> own_;
};

Dependence::Dependence(const Program& program, Id loop) : loop_(loop) {
  for (Id id = loop; id < program[loop].end; ++id) {
    if (program[id].accesses()) accesses_[program[id].slot].push_back(id);
  }
  std::erase_if(accesses_, [&](const auto& array) {
    return std::ranges::none_of(array.second, [&](Id id) { return program[id].changes_array(); });
  });
  classify(program);
  std::erase_if(accesses_, [&](const auto& array) { return keep_to_own_elements(program, loop, array.second); });
  for (auto& array : accesses_) array.second = distinct(program, array.second);
  find_inputs(program);
}

void Dependence::classify(const Program& program) {
  changes_.assign(program.size(), Change::never);
  originals_.resize(program.size());
  std::iota(originals_.begin(), originals_.end(), 0);
  std::map<std::tuple<const void*, int, DType, std::vector<Id>>, Id> seen;
  for (Id id = loop_ + 1; id < program[loop_].end; ++id) {
    const Statement& statement = program[id];
    if (statement.is_host) continue;
    const bool is_pure =
        !statement.is_tile() &&
        (statement.kind == Kind::apply || (statement.kind == Kind::load && !accesses_.contains(statement.slot)));
    const bool is_inner_index = statement.kind == Kind::index && statement.region != loop_;
    changes_[id] = is_pure ? Change::never : is_inner_index ? Change::inner_loops : Change::iterations;
    std::vector<Id> operands;
    for (const Id operand : statement.operands) {
      if (operand == none) continue;
      changes_[id] = std::max(changes_[id], changes_[operand]);
      operands.push_back(originals_[operand]);
    }
    if (is_pure)
      originals_[id] = seen.try_emplace({statement.op, statement.slot, statement.dtype, operands}, id).first->second;
  }
}

void Dependence::find_inputs(const Program& program) {
  std::vector<bool> matters(program.size(), false);
  for (const auto& array : accesses_) {
    for (const Id id : array.second) matters[id] = true;
  }
  for (Id id = program[loop_].end - 1; id >= 0; --id) {
    const Statement& statement = program[id];
    if (!matters[id] && (statement.kind != Kind::index || statement.region != loop_)) continue;
    if (statement.is_host) {
      if (Interval::is_tracked(statement.dtype) && statement.kind != Kind::number) inputs_.push_back(id);
      continue;
    }
    // What is stored has no bearing on where.
    for (const Id operand :
         std::span(statement.operands).first(statement.operands.size() - (statement.changes_array() ? 1 : 0))) {
      if (operand != none) matters[operand] = true;
    }
    if (statement.region != none) matters[statement.region] = true;
    if (statement.kind == Kind::escape) matters[statement.slot] = true;
  }
}

std::optional<Conflict> Dependence::search(const CallFacts& call, std::span<const Id> accesses) const {
  const Program& program = call.program;
  std::optional<Conflict> found;
  int cases = 0;
  for (const Id change : accesses) {
    if (!program[change].changes_array()) continue;
    for (const Id other : accesses) {
      if (other < change && program[other].changes_array()) continue;
      const Conflict unknown{program[change].slot, change, other, false};
      if (cases > most_cases) return found.value_or(unknown);
      const Meeting meeting = meet(call, change, other, cases);
      if (meeting == Meeting::plainly) return Conflict{unknown.array, change, other, true};
      if (meeting == Meeting::perhaps && !found) found = unknown;
    }
  }
  return found;
}

/// Whether a store in an inner loop goes to the same elements in every iteration, as in a time step. Its conditions are
/// unlikely to limit it to one iteration.
bool Dependence::is_sweep(const Program& program, Id change) const {
  Change most = Change::never;
  for (const Id index : program.indices(program[change])) most = std::max(most, changes_[index]);
  return most == Change::inner_loops;
}

Dependence::Meeting Dependence::meet(const CallFacts& call, Id change, Id other, int& cases) const {
  if (keep_to_own_elements(call.program, loop_, std::array{change, other}) || lie_apart(call, change, other))
    return Meeting::never;
  int most_made = 0;
  for (unsigned choices = 0; choices < 1U << most_made; ++choices, ++cases) {
    SolverCase each{choices};
    const Model a(*this, call, each, change);
    const Model b(*this, call, each, other);
    most_made = std::max(most_made, each.made);
    for (int axis = 0; axis < length(a.element); ++axis) each.constraints.equal(a.element[axis], b.element[axis]);
    if (!each.allows(a.iteration, b.iteration, change == other)) continue;
    return each.is_exact || (change == other && is_sweep(call.program, change)) ? Meeting::plainly : Meeting::perhaps;
  }
  return Meeting::never;
}

std::vector<Conflict> Dependence::conflicts(const CallFacts& call) const {
  if (accesses_.empty()) return {};
  std::vector<int64_t> key;
  key.reserve(inputs_.size() + 4 * accesses_.size());
  for (const Id id : inputs_) key.push_back(call.host.integer(id));
  for (const auto& array : accesses_) std::ranges::copy(call.views[array.first].shape, std::back_inserter(key));

  const std::scoped_lock lock(mutex_);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  std::vector<Conflict> all;
  for (const auto& array : accesses_) {
    if (const std::optional<Conflict> conflict = search(call, array.second)) all.push_back(*conflict);
  }
  if (length(known_) == most_keys) known_.clear();
  return known_[std::move(key)] = all;
}

}  // namespace isobit::lang
