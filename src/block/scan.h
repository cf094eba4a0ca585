#pragma once

#include "block/messages.h"
#include "block/scratch.h"

// The tree order's prefixes. At each level, the right half of every block takes in the left half's total, so an element
// meets the subtrees to its left from the smallest to the largest.
namespace isobit::block {

/// An aligned run of a sequence, as far as one thread holds it. The combination commutes.
class Prefixes {
 public:
  /// Scans the lanes of one vector. The identity is a scalar.
  Prefixes(Combine combine, Fields identity, const Fields& leaves);
  /// Takes each lane of the vector for a sequence of its own.
  static Prefixes of_columns(Combine combine, const Fields& leaves);
  /// Runs that follow each other. Their number is a power of two.
  static Prefixes joined(std::vector<Prefixes> runs);

  const std::vector<Fields>& vectors() const { return vectors_; }
  /// The total of the whole run, including the parts that other threads hold.
  const Fields& total() const { return total_; }

  /// The run grows over this many neighbouring threads of a warp.
  void span_lanes(int threads);
  /// The run grows over this many neighbouring warps. The group meets at a barrier.
  void span_warps(int warps, int warp_size);

  /// Gets a function to call with each subtree on the left, from the smallest. It may do so in a loop.
  using Subtrees = std::function<void(const std::function<void(const Fields&)>&)>;
  /// Takes in all that comes before the run. The total stays.
  void follow(const Subtrees& subtrees);

 private:
  Prefixes() = default;
  void take_in(const Fields& left);
  /// The run grows by a sibling, which lies to its left where `is_upper`.
  void meet(const Fields& sibling, Value is_upper);

  Combine combine_;
  Fields identity_;
  std::vector<Fields> vectors_;
  Fields total_;
};

/// Finds the subtrees to the left of a group's segment, in the launch that scans it.
///
/// Segments are numbered in base `warp_size`. For each digit, the lanes of one warp wait for the earlier totals that
/// share the higher digits, and the last segment of such a block posts the block's total. So no chain of waits is
/// longer than the number of digits.
class LookBack {
 public:
  /// Room for the totals of a row's segments and blocks.
  static constexpr int entries_per_segment = 2;

  struct Place {
    Value row;
    Value segment;
    Value segments;
    /// The memory of the Mailbox.
    int mailbox;
  };
  LookBack(const Combine& combine, const Fields& identity, Fields total, const Place& place, int digits, int warp_size);

  void operator()(const std::function<void(const Fields&)>& visit) const;

 private:
  Value segment_;
  /// The subtree for each bit of the segment's number.
  Scratch siblings_;
};

}  // namespace isobit::block
