#pragma once

#include "lang/record/recorder.h"

namespace isobit::lang {

/// What `full` gives inside a loop or a branch.
Buffer local_array(const std::vector<Value>& shape, const Value& value, DType dtype);
/// Records a load or a store whose indices have been checked. That of a local array gets its own kind.
Value append_access(Statement access);
/// Checks an index, or a tile of them, against a fixed shape. `what` names the owner of that shape in an error.
Value checked_index(std::string_view what, const Shape& shape, int axis, const Value& index);

}  // namespace isobit::lang
