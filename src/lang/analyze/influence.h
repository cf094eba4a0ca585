#pragma once

#include <optional>

#include "lang/analyze/ranges.h"
#include "lang/analyze/sameness.h"

namespace isobit::lang {

/// How the values that one iteration loads from an array bear on the rest of that iteration.
class Influence {
 public:
  enum class Degree : std::uint8_t {
    free,
    /// It is an integer that was loaded, plus something free.
    shifted,
    bound,
  };

  /// A condition that is known to hold, or not to.
  struct Fact {
    Id condition;
    bool holds;
  };

  /// `visits` has a number for each access to the array. It is equal for those that are sure to share an element.
  Influence(const Program& program, Id loop, int array, std::vector<int> visits);

  bool is_free(Id id) const { return states_[id].degree == Degree::free; }
  /// Whether a value is one that was loaded in the visit of `access`, plus something free.
  bool is_shifted(Id id, Id access) const { return states_[id] == State{Degree::shifted, visits_[access]}; }
  /// The conditions of a statement that are not free. It gives nothing if the loads bear on it in some other way.
  std::optional<std::vector<Fact>> guards(Id id) const;
  /// Whether the loads have a say in whether a statement runs.
  bool steers(Id id) const;

 private:
  struct State {
    Degree degree = Degree::free;
    int visit = 0;

    bool operator==(const State&) const = default;
  };

  static State joined(State a, State b) { return a == b ? a : State{Degree::bound}; }
  bool has_free_operands(Id id) const;
  void add_facts(Id condition, bool holds, std::vector<Fact>& facts) const;
  State of_variable(Id variable) const;
  State of_load(Id load) const;
  State of_op(Id id) const;
  State of_statement(Id id) const;

  const Program& program_;
  Id loop_;
  int array_;
  std::vector<int> visits_;
  /// Only the literals are known.
  std::vector<Interval> intervals_;
  std::vector<Id> jumps_;
  /// The writes to variables, and the changes to arrays.
  std::vector<Id> effects_;
  /// A jump or a change is bound if the loads bear on it at all.
  std::vector<State> states_;
};

}  // namespace isobit::lang
