#pragma once

#include <optional>

#include "lang/analyze/ranges.h"

// A counter is an array whose elements a loop both reads and changes, as `count` is in `s = count[c]; count[c] += 1`.
// A run of accesses to one element is a visit. A rehearsal makes each visit as if it were the element's first, and a
// scan over the outcomes gives each visit the value that it finds in a serial loop. Then the iterations can run at
// once.
namespace isobit::lang {

struct Counter {
  /// How the outcomes of an element's visits combine. Under all rules but `add`, one of them wins.
  enum class Rule : std::uint8_t {
    add,
    last,
    /// The element passes the guard until its first change.
    first,
    maximum,
    minimum,
    /// As in `if v > x[c]: x[c] = v`, which treats NaNs and zeros otherwise than `maximum` does.
    greater,
    greater_equal,
    less,
    less_equal,
  };

  /// Which elements an iteration visits.
  enum class Reach : std::uint8_t {
    /// All iterations have the same element, and the host knows which.
    fixed,
    /// An iteration keeps to one element.
    single,
    /// The host can bound the number of an iteration's visits.
    bounded,
    /// Only a launch can count them.
    counted,
  };

  /// A comparison of the element with a value of the host's, which every change must pass.
  struct Guard {
    std::string_view op;
    /// With none, the element is compared with 0.
    Id bound;
  };

  /// An array that the loop indexes with the slots that it takes from the counter, as in `cells[c, s]`.
  struct Slots {
    int array;
    int axis;
    /// Every slot that is taken is used as an index.
    bool uses_all;
  };

  int array;
  Rule rule = Rule::add;
  Reach reach = Reach::fixed;
  std::optional<Guard> guard{};
  std::vector<Id> accesses{};
  /// The accesses that start a visit. Where the reach is `single`, only the first of them that runs does.
  std::vector<Id> openers{};
  /// Wider integers that are cast to the counter's dtype. The rule holds only if they fit.
  std::vector<Id> narrowed{};
  /// The arrays that a rehearsal reads.
  std::vector<int> inputs{};
  /// Checks that a rehearsal may make where the loop would not, or that it could need to end. They must be proven.
  std::vector<Id> hidden_checks{};
  std::vector<Slots> slots{};

  bool opens(Id access) const { return std::ranges::count(openers, access) > 0; }
  /// The dtype in which the visits' additions are summed.
  DType sum_dtype(DType own) const { return guard || itemsize(own) == 8 ? int64 : int32; }

  /// Whether the rule holds with this call's sizes and numbers.
  bool holds(const CallFacts& call) const;
  /// The values that pass the guard.
  Interval passing(const CallFacts& call) const;
  /// The most visits of one iteration. The reach must not be `counted`.
  double visits_per_iteration(const CallFacts& call) const;
  /// Whether the counter gives every iteration elements of its own in another array.
  bool separates(const CallFacts& call, int other) const;
};

/// Gives nothing unless a scan can follow the loop's changes to the array. This leaves out `inputs` and
/// `hidden_checks`, which are found from the statements that a rehearsal needs.
std::optional<Counter> match_counter(const Program& program, Id loop, int array);
/// The same, with nothing left out.
std::optional<Counter> find_counter(const Program& program, const Phase& phase, int array);

}  // namespace isobit::lang
