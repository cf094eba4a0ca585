#pragma once

// What the kernels of the sorts share.

#include "math/indices.h"
#include "ops/sort/kernels.h"

namespace isobit::ops {

/// The keys that a kernel reads.
struct SortKeys {
  int memory;
  DType dtype;
  bool descending;

  Value code_of(Value key) const { return math::sort_code(key, dtype, descending); }
};

/// Where a kernel puts the keys, and the columns that they came from. A memory that is not wanted is -1.
struct Destination {
  int keys;
  int permutation;
  /// The permutation from the pass before. If there is none, each key is still in its first column.
  int old_permutation;
  /// The dtype of the permutations and of the counts.
  DType counting;

  Value origin(Value from, Value row_start) const {
    if (permutation < 0) return {};
    return old_permutation >= 0 ? from.builder().load({old_permutation, from}) : convert(from - row_start, counting);
  }

  void store(Value to, Value key, Value origin, Value guard = {}) const {
    if (keys >= 0) to.builder().store({keys, to, {}, guard}, key);
    if (origin.exists()) to.builder().store({permutation, to, {}, guard}, origin);
  }
};

/// How many bits an integer needs that is not negative, as int32.
inline Value bit_length(Value x) {
  const Value zero = x.builder().constant({int32}, 0);
  return block::partition_point(zero, zero.like(bit_width(x.dtype())),
                                [&](Value shift) { return (x >> convert(shift, x.dtype())) != 0; });
}

// Two of the ways in which Sort::add_launches sorts. The second is for a CPU.
void plan_network(Plan& plan, const Sort& sort, const Tensor& keys, const Tensor& sorted, const Tensor& permutation);
void plan_bucket_sort(Plan& plan, const Sort& sort, const Tensor& keys, const Tensor& sorted,
                      const Tensor& permutation);

}  // namespace isobit::ops
