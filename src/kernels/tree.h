#pragma once

#include <algorithm>
#include <vector>

#include "kernels/body.h"

// The pieces of the tree order, and of transposes, that stay inside one thread. Counts are powers of two.
namespace isobit::kernels {

/// Applies `f` to each field of the totals.
template <class F, class... Rest>
Totals per_field(F f, const Totals& first, const Rest&... rest) {
  Totals result(first.size());
  for (std::size_t field = 0; field < result.size(); ++field) result[field] = f(first[field], rest[field]...);
  return result;
}

class TotalsVariable {
 public:
  explicit TotalsVariable(const Totals& initial) : fields_(initial.begin(), initial.end()) {}

  Totals get() const {
    Totals totals(fields_.size());
    std::ranges::transform(fields_, totals.begin(), &ir::Variable::get);
    return totals;
  }
  void set(const Totals& totals) const {
    for (int field = 0; field < length(totals); ++field) fields_[field].set(totals[field]);
  }

 private:
  std::vector<ir::Variable> fields_;
};

/// Applies `f` to neighbours (0, 1), (2, 3), ...
template <class T, class F>
std::vector<T> pair_up(const std::vector<T>& items, const F& f) {
  std::vector<T> pairs(items.size() / 2);
  for (std::size_t i = 0; i < pairs.size(); ++i) pairs[i] = f(items[2 * i], items[2 * i + 1]);
  return pairs;
}

/// The tree over `leaves`, lane by lane.
Totals fold(const Body& body, std::vector<Totals> leaves);

/// The tree over the lanes of one vector, as scalars.
Totals fold_lanes(const Body& body, const Totals& vector);

/// One level of the tree over the lanes of two vectors laid end to end.
Totals fold_neighbours(const Body& body, const Totals& left, const Totals& right);

/// From as many vectors as they have lanes, one vector whose lane j is the tree over vector j.
Totals fold_each(const Body& body, std::vector<Totals> vectors);

/// Transposes as many vectors as they have lanes.
std::vector<Value> transpose(const std::vector<Value>& vectors);

}  // namespace isobit::kernels
