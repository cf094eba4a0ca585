#pragma once

#include <memory>
#include <vector>

namespace isobit {

/// Appends to a list that drops its expired entries whenever it is full.
template <class T>
void append_weakly(std::vector<std::weak_ptr<T>>& list, const std::shared_ptr<T>& item) {
  if (list.size() == list.capacity()) {
    // Leaving as much room as is in use keeps the sweeps rare.
    std::erase_if(list, [](const std::weak_ptr<T>& each) { return each.expired(); });
    list.reserve(2 * list.size());
  }
  list.push_back(item);
}

}  // namespace isobit
