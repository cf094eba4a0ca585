#pragma once

#include "lang/record/recorder.h"

namespace isobit::lang {

/// What `full` gives inside a loop or a branch.
Buffer local_array(const std::vector<Value>& shape, const Value& value, DType dtype);
/// Records a load or a store whose indices have been checked. That of a local array gets its own kind.
Value append_access(Statement access);

}  // namespace isobit::lang
