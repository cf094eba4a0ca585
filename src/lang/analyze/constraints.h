#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "lang/analyze/interval.h"

// Linear constraints on integers, for telling whether two iterations of a loop can touch one element.
namespace isobit::lang {

/// A constant plus multiples of some unknown integers.
struct Affine {
  /// (unknown, factor), in ascending order of the unknowns. No factor is 0.
  using Terms = std::vector<std::pair<int, Wide>>;

  Wide constant = 0;
  Terms terms{};

  Wide factor_of(int unknown) const;
};

/// `a · x + b · y`, unless its numbers would grow too large.
std::optional<Affine> combine(Wide a, const Affine& x, Wide b, const Affine& y);

/// A constraint whose numbers are too large is left out. That only lets more values through, so a proof that there
/// are none stays sound.
class Constraints {
 public:
  Affine unknown() { return {0, {{unknowns_++, 1}}}; }
  int unknowns() const { return unknowns_; }

  void equal(const Affine& a, const Affine& b);
  /// `a + gap <= b`.
  void at_most(const Affine& a, const Affine& b, Wide gap = 0);
  void within(const Affine& x, Interval bounds);

  /// False only if no integers meet them all.
  bool may_hold() const;

 private:
  int unknowns_ = 0;
  std::vector<Affine> zeros_;
  std::vector<Affine> nonnegatives_;
};

}  // namespace isobit::lang
