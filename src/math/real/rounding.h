#pragma once

#include "ir/builder.h"

// Rounding to whole numbers. Integers stay as they are, and a zero result has the sign of x.
namespace isobit::math {

using ir::Value;

/// Ties go to the even neighbour.
Value round(Value x);
Value floor(Value x);
Value ceil(Value x);
Value trunc(Value x);

}  // namespace isobit::math
