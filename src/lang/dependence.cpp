#include "lang/dependence.h"

#include <array>
#include <numeric>
#include <utility>

#include "lang/conditions.h"
#include "lang/constraints.h"

namespace isobit::lang {
namespace {

constexpr int most_keys = 64;
/// Past this many pairs of one array's accesses, a run decides.
constexpr int most_pairs = 1 << 14;

/// Whether a value is the loop's index along `axis`, perhaps moved by the host's numbers.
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
bool lie_apart(const Call& call, Id a, Id b) {
  const auto reach = [&](Id access, int axis) {
    const Interval first = call.ranges.intervals[call.program[access].operands[axis]];
    return first.is_empty() ? first
                            : Interval{first.low, first.high + call.program.extents(call.program[access])[axis] - 1};
  };
  for (int axis = 0; axis < call.program.arrays[call.program[a].slot].rank; ++axis) {
    if ((reach(a, axis) & reach(b, axis)).is_empty()) return true;
  }
  return false;
}

/// Leaves out an access that touches no other elements than an earlier one, and changes them only if that does.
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

/// States as constraints what is known where one iteration makes one access. Whatever is not affine is an unknown
/// within its interval, so the constraints allow at least what can happen.
class Dependence::Model {
 public:
  /// `fixed` holds the values that all iterations share.
  Model(const Dependence& loop, const Call& call, Constraints& constraints, std::map<Id, Affine>& fixed, Id access)
      : loop_(loop),
        program_(call.program),
        intervals_(call.ranges.intervals),
        constraints_(constraints),
        fixed_(fixed) {
    const Statement& statement = program_[access];
    const int rank = program_.arrays[statement.slot].rank;
    Place place;
    for (const int64_t size : statement.shape()) place.push_back(unknown({0, size - 1}));
    for (int axis = 0; axis < rank; ++axis) {
      const int along = axis - (rank - length(place));
      element.push_back(sum(value(statement.operands[axis]), 1, along >= 0 ? place[along] : Affine()));
      constraints_.within(element.back(), {0, call.views[statement.slot].shape[axis] - 1});
    }
    has_exact_indices = std::exchange(is_exact_, true);
    if (statement.is_tile() && statement.operands[rank] != none) assume(statement.operands[rank], place);
    for (Id region = statement.region; region != loop.loop_; region = program_[region].region) {
      if (program_[region].kind == Kind::branch) assume(program_[region].operands[0], {});
    }
    has_exact_conditions = is_exact_;
    for (int axis = 0; axis < length(program_[loop.loop_].operands); ++axis)
      iteration.push_back(value(loop.loop_ + 1 + axis));
  }

  std::vector<Affine> element;
  std::vector<Affine> iteration;
  /// No unknown in them stands for something that changes from one iteration to the next.
  bool has_exact_indices;
  bool has_exact_conditions;

 private:
  /// An element's indices in a tile.
  using Place = std::vector<Affine>;

  static constexpr int deepest = 16;

  Affine unknown(Interval bounds) {
    const Affine x = constraints_.unknown();
    constraints_.within(x, bounds);
    return x;
  }
  Affine sum(const Affine& a, Wide factor, const Affine& b) {
    std::optional<Affine> total = combine(1, a, factor, b);
    return total ? std::move(*total) : constraints_.unknown();
  }
  Affine opaque(Id id) {
    is_exact_ = is_exact_ && loop_.changes_[id] != Change::iterations;
    return unknown(intervals_[id]);
  }

  Affine value(Id id, const Place& place = {}, int depth = deepest) {
    if (intervals_[id].is_point()) return {intervals_[id].low};
    if (program_[id].is_tile()) return derive(id, place, depth);
    std::map<Id, Affine>& known = loop_.changes_[id] == Change::never ? fixed_ : own_;
    const Id original = loop_.originals_[id];
    if (const auto found = known.find(original); found != known.end()) return found->second;
    return known[original] = derive(id, {}, depth);
  }

  static Place through(const Statement& view, int rank, const Place& place) {
    Place inner(rank);
    for (int axis = 0; axis < length(view.integers); ++axis) {
      if (view.integers[axis] >= 0) inner[view.integers[axis]] = place[axis];
    }
    return inner;
  }

  Affine derive(Id id, const Place& place, int depth) {
    const Statement& statement = program_[id];
    if (statement.kind == Kind::index) return index(id, depth);
    if (depth <= 0 || (statement.is_tile() && !statement.is_generated())) return opaque(id);
    if (statement.kind == Kind::iota) return place[statement.axis];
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
    // Nothing bounds it, so it may have wrapped around.
    const Affine wrapped = unknown(whole);
    constraints_.equal(wrapped, sum(*exact, whole.high - whole.low + 1, constraints_.unknown()));
    return wrapped;
  }

  Affine index(Id id, int depth) {
    const std::vector<Id>& bounds = program_[id].operands;
    const Interval step = intervals_[bounds[2]];
    const Affine at = unknown(intervals_[id]);
    if (depth <= 0 || (step.low <= 0 && step.high >= 0)) return at;
    const Affine start = value(bounds[0], {}, depth - 1);
    const Affine stop = value(bounds[1], {}, depth - 1);
    step.low > 0 ? constraints_.at_most(start, at) : constraints_.at_most(at, start);
    step.low > 0 ? constraints_.at_most(at, stop, 1) : constraints_.at_most(stop, at, 1);
    if (step.is_point() && step.low != 1) constraints_.equal(at, sum(start, step.low, constraints_.unknown()));
    return at;
  }

  /// The op's result, if integers did not wrap.
  std::optional<Affine> apply(const Statement& statement, const Place& place, int depth) {
    const std::string_view op = statement.op->name;
    const auto operand = [&](int position) { return value(statement.operands[position], place, depth); };
    if (op == "astype" || op == "positive") return operand(0);
    if (op == "negative") return sum({}, -1, operand(0));
    if (op == "add" || op == "subtract") return sum(operand(0), op == "add" ? 1 : -1, operand(1));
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
    const Affine chosen = unknown(of_a | of_b);
    for (const Affine& each : {a, b})
      is_least ? constraints_.at_most(chosen, each) : constraints_.at_most(each, chosen);
    return chosen;
  }

  std::optional<Affine> by_constant(std::string_view op, const Affine& x, Wide constant, int width) {
    if (op == "multiply") return sum({}, constant, x);
    const bool shifts = op == "bitwise_left_shift" || op == "bitwise_right_shift";
    const bool masks = op == "bitwise_and" && (constant & (constant + 1)) == 0;
    if (constant < 0 || (shifts && constant >= width)) return std::nullopt;
    const Wide divisor = shifts ? Wide{1} << static_cast<int>(constant) : masks ? constant + 1 : constant;
    if (op == "bitwise_left_shift") return sum({}, divisor, x);
    if (divisor == 0 || (!shifts && !masks && op != "floor_divide" && op != "remainder")) return std::nullopt;
    const Affine quotient = constraints_.unknown();
    const Affine rest = sum(x, -divisor, quotient);
    constraints_.within(rest, {0, divisor - 1});
    return masks || op == "remainder" ? rest : quotient;
  }

  void assume(Id condition, const Place& place) {
    constexpr int reach = 8;
    for_each_fact(program_, intervals_, condition, true, reach, [&](Id id, bool holds, bool is_compound) {
      const Statement& fact = program_[id];
      if (!intervals_[id].within({holds ? 1 : 0, holds ? 1 : 0}) && intervals_[id].is_point())
        constraints_.at_most({1}, {0});
      if (fact.kind == Kind::view && holds)
        return assume(fact.operands[0], through(fact, length(program_[fact.operands[0]].shape()), place));
      if (!is_compound && !compare(fact, holds, place) && loop_.changes_[id] == Change::iterations) is_exact_ = false;
    });
  }

  /// Returns whether the constraints now say all that the fact does.
  bool compare(const Statement& fact, bool holds, const Place& place) {
    if (fact.kind != Kind::apply || fact.operands.size() > 2 || !Interval::is_tracked(program_[fact.operands[0]].dtype))
      return false;
    // A cast to bool compares with 0, which `none` stands for.
    const bool is_cast = fact.is("astype");
    const auto bounds = [&](Id id) { return id == none ? Interval{0, 0} : intervals_[id]; };
    const auto side = [&](Id id) { return id == none ? Affine() : value(id, place); };
    return for_each_order(is_cast ? "not_equal" : fact.op->name, holds, fact.operands[0],
                          is_cast ? none : fact.operands.back(), bounds,
                          [&](Id small, Id large, int gap) { constraints_.at_most(side(small), side(large), gap); });
  }

  const Dependence& loop_;
  const Program& program_;
  const std::vector<Interval>& intervals_;
  Constraints& constraints_;
  std::map<Id, Affine>& fixed_;
  std::map<Id, Affine> own_;
  bool is_exact_ = true;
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

std::optional<Conflict> Dependence::search(const Call& call, std::span<const Id> accesses) const {
  const Program& program = call.program;
  std::optional<Conflict> found;
  int pairs = 0;
  for (const Id change : accesses) {
    if (!program[change].changes_array()) continue;
    for (const Id other : accesses) {
      if (other < change && program[other].changes_array()) continue;
      const Conflict unknown{program[change].slot, change, other, false};
      if (++pairs > most_pairs) return found.value_or(unknown);
      const Meeting meeting = meet(call, change, other);
      if (meeting == Meeting::plainly) return Conflict{unknown.array, change, other, true};
      if (meeting == Meeting::perhaps && !found) found = unknown;
    }
  }
  return found;
}

Dependence::Meeting Dependence::meet(const Call& call, Id change, Id other) const {
  const Program& program = call.program;
  if (keep_to_own_elements(program, loop_, std::array{change, other}) || lie_apart(call, change, other))
    return Meeting::never;
  Constraints constraints;
  std::map<Id, Affine> fixed;
  const Model a(*this, call, constraints, fixed, change);
  const Model b(*this, call, constraints, fixed, other);
  for (int axis = 0; axis < length(a.element); ++axis) constraints.equal(a.element[axis], b.element[axis]);

  // Different iterations differ first along some axis, in one direction or the other.
  const auto may_precede = [&](const Affine& earlier, const Affine& later) {
    Constraints ordered = constraints;
    ordered.at_most(earlier, later, 1);
    return ordered.may_hold();
  };
  bool may_meet = false;
  for (int axis = 0; axis < length(a.iteration) && !may_meet; ++axis) {
    may_meet = may_precede(a.iteration[axis], b.iteration[axis]) ||
               (change != other && may_precede(b.iteration[axis], a.iteration[axis]));
    constraints.equal(a.iteration[axis], b.iteration[axis]);
  }
  if (!may_meet) return Meeting::never;
  // A sweep that is the same in every iteration is a time step, whatever conditions it has.
  const auto repeats = [&](Id index) { return changes_[index] != Change::iterations; };
  const bool is_sweep =
      program.loop_of(change) != loop_ && std::ranges::all_of(program.indices(program[change]), repeats);
  const bool is_exact =
      a.has_exact_indices && b.has_exact_indices && (is_sweep || (a.has_exact_conditions && b.has_exact_conditions));
  return is_exact ? Meeting::plainly : Meeting::perhaps;
}

std::vector<Conflict> Dependence::conflicts(const Call& call) const {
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
