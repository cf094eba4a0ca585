#include "lang/analyze/constraints.h"

#include <cmath>
#include <map>

// Equations are solved exactly, by changes of variable. Inequalities then go through Fourier-Motzkin elimination, and
// each is rounded to the integers on the way.
namespace isobit::lang {
namespace {

/// Elimination can square the number of inequalities in each step.
constexpr int most_inequalities = 256;

Wide magnitude(Wide x) { return x < 0 ? -x : x; }

Wide common_divisor(const Affine::Terms& terms) {
  Wide divisor = 0;
  for (const auto& term : terms) {
    for (Wide other = magnitude(term.second); other != 0 && divisor != 1;)
      divisor = std::exchange(other, divisor % other);
  }
  return divisor;
}

void divide(Affine& row, Wide divisor) {
  if (divisor == 1) return;
  for (auto& term : row.terms) term.second /= divisor;
  row.constant = floor_divide(row.constant, divisor);
}

/// Replaces an unknown by itself plus `change`.
void shift(std::vector<Affine>& rows, int unknown, const Affine& change) {
  for (Affine& row : rows) {
    if (const Wide factor = row.factor_of(unknown); factor != 0)
      row = combine(1, row, factor, change).value_or(Affine());
  }
}

/// Rewrites the inequalities without the unknowns that the equations fix. False if those have no solution.
bool solve(std::vector<Affine> equations, std::vector<Affine>& inequalities) {
  while (!equations.empty()) {
    Affine& equation = equations.back();
    const Wide divisor = common_divisor(equation.terms);
    if (divisor == 0 ? equation.constant != 0 : equation.constant % divisor != 0) return false;
    if (divisor == 0) {
      equations.pop_back();
      continue;
    }
    divide(equation, divisor);
    const auto [unknown, least] =
        *std::ranges::min_element(equation.terms, {}, [](const auto& term) { return magnitude(term.second); });
    // A factor of 1 lets the unknown go. Otherwise this is a step of Euclid's algorithm on the factors.
    Affine change{-equation.constant / least};
    for (const auto& [other, factor] : equation.terms) {
      if (other != unknown || magnitude(least) == 1) change.terms.emplace_back(other, -factor / least);
    }
    shift(equations, unknown, change);
    shift(inequalities, unknown, change);
  }
  return true;
}

/// Keeps the tightest of those with equal terms. False if one cannot hold.
bool tighten(std::vector<Affine>& inequalities) {
  std::map<Affine::Terms, Wide> tightest;
  for (Affine& row : inequalities) {
    if (row.terms.empty() && row.constant < 0) return false;
    if (row.terms.empty()) continue;
    divide(row, common_divisor(row.terms));
    Wide& known = tightest.try_emplace(std::move(row.terms), row.constant).first->second;
    known = std::min(known, row.constant);
  }
  inequalities.clear();
  while (!tightest.empty()) {
    const auto row = tightest.extract(tightest.begin());
    inequalities.push_back({row.mapped(), std::move(row.key())});
  }
  return true;
}

/// The unknown to eliminate next. Where all its factors on one side are 1, no fractional solution gets in.
int cheapest_unknown(const std::vector<Affine>& inequalities, int unknowns) {
  struct Side {
    int count = 0;
    bool is_scaled = false;
  };
  std::vector<std::pair<Side, Side>> bounds(unknowns);
  for (const Affine& row : inequalities) {
    for (const auto& [unknown, factor] : row.terms) {
      Side& side = factor > 0 ? bounds[unknown].first : bounds[unknown].second;
      side = {side.count + 1, side.is_scaled || magnitude(factor) > 1};
    }
  }
  const auto cost = [](const std::pair<Side, Side>& sides) {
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
    const Wide factor = row.factor_of(unknown);
    (factor > 0 ? lower : factor < 0 ? upper : rest).push_back(std::move(row));
  }
  for (const Affine& low : lower) {
    for (const Affine& high : upper)
      rest.push_back(combine(-high.factor_of(unknown), low, low.factor_of(unknown), high).value_or(Affine()));
  }
  inequalities = std::move(rest);
}

}  // namespace

Wide Affine::factor_of(int unknown) const {
  const auto found = std::ranges::find(terms, unknown, &Terms::value_type::first);
  return found != terms.end() ? found->second : 0;
}

std::optional<Affine> combine(Wide a, const Affine& x, Wide b, const Affine& y) {
  bool fits = true;
  const auto sum = [&](Wide from_x, Wide from_y) {
    const auto size = [](Wide p, Wide q) { return std::abs(static_cast<double>(p) * static_cast<double>(q)); };
    fits = fits && size(a, from_x) + size(b, from_y) < 0x1p120;
    return fits ? a * from_x + b * from_y : 0;
  };
  Affine result{sum(x.constant, y.constant)};
  result.terms.reserve(x.terms.size() + y.terms.size());
  for (auto p = x.terms.begin(), q = y.terms.begin(); p != x.terms.end() || q != y.terms.end();) {
    const bool takes_x = q == y.terms.end() || (p != x.terms.end() && p->first <= q->first);
    const bool takes_y = p == x.terms.end() || (q != y.terms.end() && q->first <= p->first);
    const Wide factor = sum(takes_x ? p->second : 0, takes_y ? q->second : 0);
    if (factor != 0) result.terms.emplace_back(takes_x ? p->first : q->first, factor);
    if (takes_x) ++p;
    if (takes_y) ++q;
  }
  return fits ? std::optional(std::move(result)) : std::nullopt;
}

void Constraints::equal(const Affine& a, const Affine& b) { zeros_.push_back(combine(1, a, -1, b).value_or(Affine())); }

void Constraints::at_most(const Affine& a, const Affine& b, Wide gap) {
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
