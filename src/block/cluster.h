#pragma once

#include "block/fields.h"

namespace isobit::block {

/// Elements that the groups of a cluster have given each other, in shared memory. See ir::Opcode::share.
class ClusterStaging {
 public:
  /// Slot k·size + j gets the element of group j's threads from k·size on, which must agree.
  ClusterStaging(const Fields& element, int size, int slots);

  Fields at(Value slot) const;

 private:
  Fields model_;
  /// One for each word.
  std::vector<int> memories_;
};

}  // namespace isobit::block
