#include "block/group.h"
#include "lang/lower/tiles.h"

namespace isobit::lang {

using ir::Value;

Window::Window(Frame& frame, Arrays& arrays, Id access) {
  const Statement& statement = frame.program[access];
  const Shape extents = frame.program.extents(statement);
  const int rank = length(extents);
  const int leading = rank - length(statement.shape());
  mask = statement.operands[rank];
  operand = statement.operands[rank + 1];

  std::vector<Value> offsets(rank);
  for (int axis = 0; axis < rank; ++axis) {
    offsets[axis] = frame.get(statement.operands[axis]).real;
    if (axis >= leading) strides_.push_back(arrays.stride(statement.slot, axis, arrays.scalar_dtype()));
    if (!statement.clips && mask == none) continue;
    // An offset that is further out leaves out no more, and could overflow.
    const DType dtype = frame.variant.index_dtype == int32 ? offsets[axis].dtype() : int64;
    const Value size = arrays.size(statement.slot, axis, dtype);
    const Value offset = min(max(convert(offsets[axis], dtype), -extents[axis]), size);
    const Value first = convert(max(-offset, 0), int32);
    const Value end = convert(min(size - offset, extents[axis]), int32);
    if (axis < leading) {
      has_row_ = block::both(has_row_, first < end);
    } else {
      firsts_.push_back(first);
      ends_.push_back(end);
    }
  }
  origin_ = arrays.position(statement.slot, offsets, arrays.scalar_dtype());
}

Value Window::position(std::span<const Value> at) const {
  Value sum = origin_;
  for (int axis = 0; axis < length(at); ++axis) {
    const Value index = convert(at[axis], origin_.dtype());
    sum = sum + (strides_[axis].exists() ? index * strides_[axis] : index);
  }
  return sum;
}

Value Window::is_inside(std::span<const Value> at) const {
  Value inside = has_row_;
  for (int axis = 0; is_tested() && axis < length(at); ++axis) {
    const Value index = convert(at[axis], int32);
    inside = block::both(inside, bits(index - firsts_[axis]) < bits(ends_[axis] - firsts_[axis]));
  }
  return inside;
}

}  // namespace isobit::lang
