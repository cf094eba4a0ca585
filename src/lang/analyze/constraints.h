#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "lang/analyze/ranges.h"

// Linear constraints on integers, for telling whether two iterations of a loop can touch one element.
namespace isobit::lang {

/// A constant plus multiples of some unknown integers.
struct Affine {
  /// These are pairs of (unknown, coefficient), in ascending order of the unknowns. No coefficient is 0.
  using Coefficients = std::vector<std::pair<int, Int128>>;

  Int128 constant = 0;
  Coefficients terms{};

  Int128 coefficient_of(int unknown) const;
};

/// Gives `a · x + b · y`, or nothing if its numbers would grow too large.
std::optional<Affine> combine(Int128 a, const Affine& x, Int128 b, const Affine& y);

/// A constraint whose numbers are too large is left out. That only lets more values through, so a proof that there
/// are none stays sound.
class Constraints {
 public:
  Affine unknown() { return {0, {{unknowns_++, 1}}}; }

  void equal(const Affine& a, const Affine& b);
  /// Adds the constraint `a + gap <= b`.
  void at_most(const Affine& a, const Affine& b, Int128 gap = 0);
  void within(const Affine& x, Interval bounds);

  /// Returns false only if no integers meet all the constraints.
  bool may_hold() const;

 private:
  int unknowns_ = 0;
  std::vector<Affine> zeros_;
  std::vector<Affine> nonnegatives_;
};

}  // namespace isobit::lang
