#pragma once

#include "math/reductions.h"

// What the elements of index arrays go through. An index is an int64, and a negative one counts from the end.
namespace isobit::math {

/// Of (index, size, stride): how far the index moves, or 0 if it is out of range.
extern const ElementwiseOp jump_op;

/// The axis that an index is for.
struct IndexedAxis {
  int axis;
  int64_t size;
  /// The index was a uint64, so it is never negative.
  bool is_unsigned = false;

  /// Never 0.
  uint64_t word() const;
  static IndexedAxis from_word(uint64_t word);

  bool holds(int64_t index) const { return index < size && index >= (is_unsigned ? 0 : -size); }
  /// Throws the IndexError for an index that it does not hold.
  [[noreturn]] void refuse(std::string_view op, uint64_t index, std::string_view consequence = "") const;
};

/// A fault is two words that travel as the bits of one complex128: an IndexedAxis or 0 for none, and the index.
inline constexpr DType fault_dtype = complex128;
/// Of (index, the word of its axis).
extern const ElementwiseOp check_op;
/// Of two faults, and of many in order: the first that is one.
extern const ElementwiseOp first_fault_op;
extern const Reduction first_fault_reduction;
/// Of a fault: whether it is one.
extern const ElementwiseOp is_fault_op;
/// Of (fault, other fault): none if the other is one.
extern const ElementwiseOp unless_fault_op;

/// An unsigned integer that sorts as the element with these bits does: -0 as +0, and NaN last in either direction.
Value sort_code(Value bits, DType dtype, bool descending);

}  // namespace isobit::math
