#pragma once

#include "ops/linalg/orthogonal/numbers.h"
#include "ops/linalg/spectral/steps.h"

// Divide and conquer starts from blocks of one column, and each level merges neighbours into blocks of twice the width.
// A block has a *slot* for each of its values. In the basis of its halves' vectors, it is a diagonal matrix of *poles*
// and a vector of *weights*, and its values are the roots of 1 + Σ weight² / (pole - x). For singular values, the poles
// and x are squared there.
//
// A bidiagonal block lacks its last row, unless it ends the matrix. So it has a null vector, whose slot has the value
// -1. A merge adds the row that its left half lacks. That half's null slot, the *head*, then becomes a pole at 0.
namespace isobit::ops::spectral {

/// The rows of a matrix's real state, each with an element for each slot.
enum class Real : std::uint8_t {
  // These last from level to level: the values, and the first and last elements of their right vectors.
  value,
  first,
  last,
  // The same, and the weights, for the poles that survive deflation. The deflated ones fill these from the block's end.
  pole,
  pole_first,
  pole_last,
  weight,
  // The rotation that deflated a pole.
  cosine,
  sine,
  // A root is the nearest pole and an offset, which keeps its distances to all poles accurate.
  origin,
  offset,
  /// The weights for which the computed roots are exact.
  fitted_weight,
  // A block has one of each: the power of two that its poles are scaled by, and the sum of the weights' squares.
  scale,
  total_weight,
  count,
};

enum class Whole : std::uint8_t {
  /// The slots in ascending order of their values.
  order,
  /// The slot that a pole came from, and the one that took its weight.
  source,
  partner,
  /// A block has one: the number of poles that survive.
  survivors,
  count,
};

/// The merges of one level. A thread takes `lanes` neighbouring slots of a block.
struct MergeLevel {
  Spectrum spectrum;
  DType dtype;
  int lanes;
  int reals;
  int wholes;
  Argument size;
  Argument width;
  Argument blocks;
  /// The threads of one block, and of all.
  Argument pieces;
  Argument items;
};

/// A thread's block, in a kernel. Slots count from the block's start.
class MergeBlock {
 public:
  /// Builds the kernel whose threads each do this.
  static void each(KernelBuilder& builder, const MergeLevel& level,
                   const std::function<void(const MergeBlock&)>& work) {
    builder.for_each_item(builder.argument(level.items), 1, [&](Value item) {
      const auto [number, piece] = block::divide(item, builder.argument(level.pieces));
      const auto [matrix, block] = block::divide(number, builder.argument(level.blocks));
      const MergeBlock own(builder, level, matrix, block * builder.argument(level.width), piece * level.lanes);
      builder.if_then(own.slot < own.size, [&] { work(own); });
    });
  }

  Value load(Real row, Value at) const { return builder.load({level.reals, place(row, at)}); }
  Value load(Whole row, Value at) const { return convert(builder.load({level.wholes, place(row, at)}), int64); }
  void store(Real row, Value at, Value x) const { builder.store({level.reals, place(row, at)}, x); }
  void store(Whole row, Value at, Value x) const { builder.store({level.wholes, place(row, at)}, convert(x, int32)); }
  /// These take the thread's lanes, perhaps shifted, but none from `end` on.
  Value load_own(Real row, Value end, int shift = 0) const {
    return builder.load({level.reals, place(row, slot + shift), {}, end - slot - shift}, level.lanes);
  }
  void store_own(Real row, Value end, Value x) const {
    builder.store({level.reals, place(row, slot), {}, end - slot}, x);
  }
  template <class Row>
  Value place(Row row, Value at) const {
    return (matrix * static_cast<int>(Row::count) + static_cast<int>(row)) * matrix_size + start + at;
  }

  Value zero() const { return builder.integer(0); }
  Value real(double number) const { return builder.constant({level.dtype, level.lanes}, number); }
  /// Slots are compared as floats, so that the masks have the width of what they select.
  Value as_real(Value number) const { return convert(convert(number, int32), level.dtype); }
  Value own_slots() const { return builder.lane_numbers({level.dtype, level.lanes}) + as_real(slot); }
  bool is_singular() const { return level.spectrum == Spectrum::singular_values; }
  /// The difference of two poles, or for singular values that of their squares.
  Value gap(Value a, Value b) const { return is_singular() ? (a - b) * (a + b) : a - b; }
  /// Visits end - 1, end - 2, ... down to `begin`.
  void downward(Value begin, Value end, const std::function<void(Value)>& visit) const {
    builder.for_range(0, end - begin, 1, [&](Value done) { visit(end - 1 - done); });
  }

  KernelBuilder& builder;
  const MergeLevel& level;
  const Value matrix;
  const Value matrix_size;
  const Value start;
  const Value size;
  /// The size of the left half.
  const Value half;
  /// The thread's first.
  const Value slot;

 private:
  MergeBlock(KernelBuilder& of_builder, const MergeLevel& of_level, Value of_matrix, Value of_start, Value of_slot)
      : builder(of_builder),
        level(of_level),
        matrix(of_matrix),
        matrix_size(builder.argument(level.size)),
        start(of_start),
        size(min(builder.argument(level.width), matrix_size - start)),
        half(builder.argument(level.width) >> 1),
        slot(of_slot) {}
};

// The kernels of a merge, in the order in which they run.

/// Stores the order. Equal values keep theirs.
void rank_values(const MergeBlock& block);
/// One thread sets aside the poles that have hardly any weight, or that a rotation can rid of it.
void deflate_poles(const MergeBlock& block, int band);
void find_roots(const MergeBlock& block);
/// With the true weights, the vectors of close roots would not be orthogonal.
void fit_weights(const MergeBlock& block);
/// Stores the new values and their vectors, in the basis of the halves' vectors. The survivors take the first slots. A
/// block's columns count from its start. The stacks need not exist.
void form_vectors(const MergeBlock& block, const orthogonal::StackArgument& right,
                  const orthogonal::StackArgument& left);

}  // namespace isobit::ops::spectral
