#pragma once

#include <utility>

#include "isobit/small_array.h"

// What Python's views of arrays need besides isobit/small_array.h.
namespace isobit::lang {

/// The value of a literal, or of an expression of literals and sizes. The recording then holds for those sizes alone.
std::int64_t fixed_size(std::string_view op, const Value& size);
/// Refuses a shape that no small array can have.
void require_small(std::string_view op, const Shape& shape);

/// Gives weak elements the dtype that they have alone.
SmallArray settled_elements(const SmallArray& x);

/// Checks an index along one axis of a shape, and gives it as an int64. A negative literal counts from the end.
Value checked_index(const Shape& shape, int axis, const Value& index);
/// `choices[index]`, for an index that has been checked. A choice among weak floats is weak.
Value pick(const std::vector<Value>& choices, const Value& index);

/// `argmax` or `argmin` as a loop, which is quicker to compile for a long vector.
Value search_extreme(std::string_view name, std::int64_t count, const std::function<Value(const Value&)>& element);

/// Whether it follows from literals and the indices of inner loops alone, so that unrolling may make it a constant.
bool follows_inner_loops(const Value& index);
/// Splits an integer into a value, which is given by its number, and a literal addend. The number of 0 is -1.
std::pair<int, std::int64_t> split_addend(const Value& index);

/// A loop or a branch around the statement that is being recorded.
struct OpenRegion {
  int number;
  /// For a branch: the number of its condition, and whether it is taken where that is false. For a loop it is -1.
  int condition = -1;
  bool is_negated = false;
};
/// From the outermost one on.
std::vector<OpenRegion> open_regions();
/// What `set_location` has set.
std::string current_location();

}  // namespace isobit::lang
