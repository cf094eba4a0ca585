#pragma once

#include "block/fields.h"

// The pieces of the tree order, and of transposes, that stay inside one thread. Counts are powers of two.
namespace isobit::block {

/// Applies `f` to neighbours (0, 1), (2, 3), ...
template <class T, class F>
std::vector<T> pair_up(const std::vector<T>& items, const F& f) {
  std::vector<T> pairs;
  for (std::size_t i = 0; i + 1 < items.size(); i += 2) pairs.push_back(f(items[i], items[i + 1]));
  return pairs;
}

/// A vector of elements, one at a time, and back.
std::vector<Fields> lanes_of(const Fields& vector);
Fields vector_of(std::span<const Fields> lanes);

/// The tree over `leaves`, lane by lane.
Fields fold(const Combine& combine, std::vector<Fields> leaves);

/// One level of the tree over the lanes of two vectors laid end to end.
Fields fold_neighbours(const Combine& combine, const Fields& left, const Fields& right);

/// From as many vectors as they have lanes, one vector whose lane j is the tree over vector j.
Fields fold_each(const Combine& combine, std::vector<Fields> vectors);

/// Transposes as many vectors as they have lanes.
std::vector<Value> transpose(const std::vector<Value>& vectors);

}  // namespace isobit::block
