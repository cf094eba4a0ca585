#pragma once

#include "math/number.h"

namespace isobit::math {

/// `astype`, between any two real dtypes.
Value cast(Value x, DType to);
/// The only real dtype that a complex number can take is bool.
Number cast(const Number& x, DType to);

}  // namespace isobit::math
