#include "lang/analyze/constraints.h"

#include <cmath>
#include <map>

// Equations are solved exactly, by changes of variable. Inequalities then go through Fourier-Motzkin elimination, and
// each is rounded to the integers on the way.
namespace isobit::lang {
namespace {

/// Elimination can square the number of inequalities in each step.
constexpr int most_inequalities = 256;

Int128 magnitude(Int128 x) { return x < 0 ? -x : x; }

Int128 common_divisor(const Affine::Coefficients& terms) {
  Int128 divisor = 0;
  for (const auto& term : terms) {
    for (Int128 other = magnitude(term.second); other != 0 && divisor != 1;)
      divisor = std::exchange(other, divisor % other);
  }
  return divisor;
}

void divide(Affine& row, Int128 divisor) {
  if (divisor == 1) return;
  for (auto& term : row.terms) term.second /= divisor;
  row.constant = floor_divide(row.constant, divisor);
}

/// Replaces an unknown by itself plus `change`.
void shift(std::vector<Affine>& rows, int unknown, const Affine& change) {
  for (Affine& row : rows) {
    if (const Int128 coefficient = row.coefficient_of(unknown); coefficient != 0)
      row = combine(1, row, coefficient, change).value_or(Affine());
  }
}

/// Rewrites the inequalities without the unknowns that the equations fix. Returns false if those have no solution.
bool solve(std::vector<Affine> equations, std::vector<Affine>& inequalities) {
  while (!equations.empty()) {
    Affine& equation = equations.back();
    const Int128 divisor = common_divisor(equation.terms);
    if (divisor == 0 ? equation.constant != 0 : equation.constant % divisor != 0) return false;
    if (divisor == 0) {
      equations.pop_back();
      continue;
    }
    divide(equation, divisor);
    const auto [unknown, least] =
        *std::ranges::min_element(equation.terms, {}, [](const auto& term) { return magnitude(term.second); });
    // A coefficient of 1 eliminates the unknown. Otherwise this is a step of Euclid's algorithm on the coefficients.
    Affine change{-equation.constant / least};
    for (const auto& [other, coefficient] : equation.terms) {
      if (other != unknown || magnitude(least) == 1) change.terms.emplace_back(other, -coefficient / least);
    }
    shift(equations, unknown, change);
    shift(inequalities, unknown, change);
  }
  return true;
}

/// Keeps the tightest of the inequalities that have equal terms. Returns false if one cannot hold.
bool tighten(std::vector<Affine>& inequalities) {
  std::map<Affine::Coefficients, Int128> tightest;
  for (Affine& row : inequalities) {
    if (row.terms.empty() && row.constant < 0) return false;
    if (row.terms.empty()) continue;
    divide(row, common_divisor(row.terms));
    Int128& known = tightest.try_emplace(std::move(row.terms), row.constant).first->second;
    known = std::min(known, row.constant);
  }
  inequalities.clear();
  while (!tightest.empty()) {
    const auto row = tightest.extract(tightest.begin());
    inequalities.push_back({row.mapped(), std::move(row.key())});
  }
  return true;
}

/// Picks the unknown to eliminate next. If all its coefficients on one side are 1, no fractional solution gets in.
int cheapest_unknown(const std::vector<Affine>& inequalities, int unknowns) {
  struct BoundCount {
    int count = 0;
    bool is_scaled = false;
  };
  std::vector<std::pair<BoundCount, BoundCount>> bounds(unknowns);
  for (const Affine& row : inequalities) {
    for (const auto& [unknown, coefficient] : row.terms) {
      BoundCount& side = coefficient > 0 ? bounds[unknown].first : bounds[unknown].second;
      side = {side.count + 1, side.is_scaled || magnitude(coefficient) > 1};
    }
  }
  const auto cost = [](const std::pair<BoundCount, BoundCount>& sides) {
    const auto& [lower, upper] = sides;
    return std::tuple(lower.count + upper.count == 0, lower.is_scaled && upper.is_scaled, lower.count * upper.count);
  };
  return static_cast<int>(std::ranges::min_element(bounds, {}, cost) - bounds.begin());
}

void eliminate(std::vector<Affine>& inequalities, int unknown) {
  std::vector<Affine> lower;
  std::vector<Affine> upper;
  std::vector<Affine> rest;
  for (Affine& row : inequalities) {
    const Int128 coefficient = row.coefficient_of(unknown);
    (coefficient > 0 ? lower : coefficient < 0 ? upper : rest).push_back(std::move(row));
  }
  for (const Affine& low : lower) {
    for (const Affine& high : upper)
      rest.push_back(combine(-high.coefficient_of(unknown), low, low.coefficient_of(unknown), high).value_or(Affine()));
  }
  inequalities = std::move(rest);
}

}  // namespace

Int128 Affine::coefficient_of(int unknown) const {
  const auto found = std::ranges::find(terms, unknown, &Coefficients::value_type::first);
  return found != terms.end() ? found->second : 0;
}

std::optional<Affine> combine(Int128 a, const Affine& x, Int128 b, const Affine& y) {
  bool fits = true;
  const auto sum = [&](Int128 from_x, Int128 from_y) {
    const auto size = [](Int128 p, Int128 q) { return std::abs(static_cast<double>(p) * static_cast<double>(q)); };
    fits = fits && size(a, from_x) + size(b, from_y) < 0x1p120;
    return fits ? a * from_x + b * from_y : 0;
  };
  Affine result{sum(x.constant, y.constant)};
  result.terms.reserve(x.terms.size() + y.terms.size());
  for (auto p = x.terms.begin(), q = y.terms.begin(); p != x.terms.end() || q != y.terms.end();) {
    const bool takes_x = q == y.terms.end() || (p != x.terms.end() && p->first <= q->first);
    const bool takes_y = p == x.terms.end() || (q != y.terms.end() && q->first <= p->first);
    const Int128 coefficient = sum(takes_x ? p->second : 0, takes_y ? q->second : 0);
    if (coefficient != 0) result.terms.emplace_back(takes_x ? p->first : q->first, coefficient);
    if (takes_x) ++p;
    if (takes_y) ++q;
  }
  return fits ? std::optional(std::move(result)) : std::nullopt;
}

void Constraints::equal(const Affine& a, const Affine& b) { zeros_.push_back(combine(1, a, -1, b).value_or(Affine())); }

void Constraints::at_most(const Affine& a, const Affine& b, Int128 gap) {
  if (std::optional<Affine> slack = combine(-1, a, 1, b)) {
    slack->constant -= gap;
    nonnegatives_.push_back(std::move(*slack));
  }
}

void Constraints::within(const Affine& x, Interval bounds) {
  at_most({bounds.low}, x);
  at_most(x, {bounds.high});
}

bool Constraints::may_hold() const {
  std::vector<Affine> inequalities = nonnegatives_;
  if (!solve(zeros_, inequalities)) return false;
  while (tighten(inequalities)) {
    if (inequalities.empty() || length(inequalities) > most_inequalities) return true;
    eliminate(inequalities, cheapest_unknown(inequalities, unknowns_));
  }
  return false;
}

}  // namespace isobit::lang
