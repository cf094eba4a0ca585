#pragma once

#include "math/reductions.h"

// The ops on the elements of index arrays. An index is an int64, and a negative one counts from the end.
namespace isobit::math {

/// Takes (index, size, stride), and gives the offset of that index, or 0 if it is out of range.
extern const ElementwiseOp offset_op;

/// The axis that an index is for.
struct IndexedAxis {
  int axis;
  int64_t size;
  /// The index was a uint64, so it is never negative.
  bool is_unsigned = false;
  /// An offset is where a group ends, in a list that must not go down. A page is an entry of a block table.
  /// A length counts the elements of a sequence. A pivot names a row of a matrix. For the last two kinds, the index is
  /// the number of a matrix that is so, and the size is that of its batch, or 0 if it has none.
  enum class Kind : std::uint8_t { element, offset, page, length, pivot, singular, indefinite } kind = Kind::element;
  /// Packs the fields into one word, which is never 0.
  uint64_t word() const;
  static IndexedAxis from_word(uint64_t word);

  bool holds(int64_t index) const { return index < size && index >= (is_unsigned ? 0 : -size); }
  /// Throws the IndexError for an index that it does not hold, or the LinAlgError for a matrix.
  [[noreturn]] void refuse(std::string_view op, uint64_t index, std::string_view consequence = "") const;
};

/// A fault is an index out of range. Its two words are the bits of one complex128. The first is a packed IndexedAxis,
/// or 0 if there is no fault, and the second is the index.
inline constexpr DType fault_dtype = complex128;
/// Takes an index and its packed axis, and gives a fault or none.
extern const ElementwiseOp check_op;
/// Makes a fault of its two words.
extern const ElementwiseOp fault_op;
/// These give the first real fault among two, and among many.
extern const ElementwiseOp first_fault_op;
extern const Reduction first_fault_reduction;
/// Tells a fault from none.
extern const ElementwiseOp is_fault_op;
/// Gives its first operand, or no fault if its second operand is a fault.
extern const ElementwiseOp unless_fault_op;

/// An unsigned integer that sorts as the element with these bits does: -0 as +0, and NaN last in either direction.
Value sort_code(Value bits, DType dtype, bool descending);

}  // namespace isobit::math
