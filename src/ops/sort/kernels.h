#pragma once

// Stable sorts of contiguous rows, and searches in what they give.

#include "ops/kernel_builder.h"

namespace isobit::ops {

/// A GPU sorts rows of up to this many keys in one launch.
inline constexpr int network_slots = 2048;

struct Sort {
  int64_t rows;
  int64_t row_size;
  bool descending = false;
  /// The results are the sorted keys and their permutation, or the one of them that is wanted.
  bool wants_keys = true;
  bool wants_permutation = false;
  /// The keys are integers that differ in these low bits alone.
  int bits = 64;

  void operator()(Plan& plan, Tensors operands, Tensors results) const;
  /// Stores the sorted keys, and the column that each came from. Either tensor may not exist. The permutation's dtype
  /// holds the number of keys. Every tensor is row-major from the start of its buffer.
  void add_launches(Plan& plan, Tensor keys, const Tensor& sorted, const Tensor& permutation) const;
};

/// Gives the first k of each row's sort, and their int64 columns. It is for a GPU.
struct SelectFirst {
  static constexpr int most = network_slots / 4;

  int64_t k;
  bool descending;

  void operator()(Plan& plan, Tensors operands, Tensors results) const;
};

/// For each element of its second operand, this finds how many of the sorted first operand go before it.
struct Search {
  /// Equal elements count too.
  bool right;

  void operator()(Plan& plan, Tensors operands, Tensors results) const;
};

}  // namespace isobit::ops
