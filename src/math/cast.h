#pragma once

#include <cmath>

#include "math/number.h"

namespace isobit::math {

/// The least power of two that is past an integer dtype's range.
inline double past_range(DType dtype) { return std::ldexp(1.0, bit_width(dtype) - (is_signed(dtype) ? 1 : 0)); }

/// Does `astype` between any two real dtypes.
Value cast(Value x, DType to);
/// The only real dtype that a complex number can take is bool.
Number cast(const Number& x, DType to);

}  // namespace isobit::math
