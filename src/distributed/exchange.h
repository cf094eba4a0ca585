#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/integers.h"
#include "isobit/sharded.h"

namespace isobit::distributed {

/// One rank's stretch of a long sum.
struct Shard {
  /// A description of the call, which must be the same on every rank.
  std::string call;
  int64_t length;
  /// How many positions make one leaf of the tree. Only the last leaf of all may be shorter.
  int64_t leaf;
  /// Sums the shard's positions [start, stop) in the tree order, without rounding to the result's dtype.
  std::function<Array(int64_t start, int64_t stop)> sum;
  /// Makes the result from the sum and the length of all the shards.
  std::function<Array(const Array& total, int64_t length)> finish;
};

/// Adds up the shards of all ranks. If one fails, in `describe` or later, every rank throws.
Array add_up(std::string_view op, detail::Link& link, const std::function<Shard()>& describe);

}  // namespace isobit::distributed
