#pragma once

// Stable sorts of contiguous rows, and searches in what they give. Every tensor is row-major from its buffer's start.

#include "ops/kernel_builder.h"

namespace isobit::ops {

struct Sort {
  int64_t rows;
  int64_t row_size;
  bool descending = false;
  /// The keys are integers that differ in these low bits alone.
  int bits = 64;

  /// Stores the sorted keys, and the column that each came from. Either tensor may not exist. The permutation's dtype
  /// holds the number of keys.
  void plan(Plan& plan, Tensor keys, const Tensor& sorted, const Tensor& permutation) const;
};

/// For each of `sought`, finds how many of `sorted` go before it or, with `right`, not after it.
void plan_search(Plan& plan, const Tensor& sorted, const Tensor& sought, bool right, const Tensor& found);

}  // namespace isobit::ops
