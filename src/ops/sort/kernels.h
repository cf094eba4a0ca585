#pragma once

#include "fusion/job.h"

// Stable sorts of contiguous rows, and searches in what they give.
namespace isobit::fusion {

/// What a step of a sort does about the positions that the keys came from.
enum class Permutation : std::uint8_t { none, made, moved };

struct SortStep {
  DType dtype;
  bool descending;
  bool writes_keys;
  Permutation origins;
  /// Of the origins, and of the counts.
  DType counting;
};

struct Rows {
  int64_t count;
  int64_t size;
};

/// Whether the rows are so short that one launch of a sorting network beats the passes of a radix sort.
bool sorts_by_network(Rows rows, const Target& target);
/// Buffers: keys; sorted keys, origins.
Job sort_by_network(SortStep step, Rows rows, const Target& target);

// A pass of a radix sort counts the digits in each tile of a row, and then moves the tile's keys to their places.
inline constexpr int digit_bits = 8;
/// How many counts a pass makes. They lie in the order of the sorted keys: by row, digit and tile.
int64_t digit_counts(Rows rows, const Target& target);
/// Buffers: keys; counts.
Job count_digits(SortStep step, Rows rows, int shift, const Target& target);
/// Buffers: keys, the counts' running sums, origins; sorted keys, origins.
Job move_by_digit(SortStep step, Rows rows, int shift, const Target& target);

/// Buffers: `size` sorted keys, `count` others; for each of those, how many sort before it or, with `right`, not after.
Job search_sorted(DType dtype, bool right, int64_t size, int64_t count, const Target& target);

}  // namespace isobit::fusion
