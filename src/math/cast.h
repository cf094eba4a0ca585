#pragma once

#include "ir/builder.h"

namespace isobit::math {

using ir::Value;

/// `astype`, between any two dtypes.
Value cast(Value x, DType to);

}  // namespace isobit::math
