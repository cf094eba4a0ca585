#include "math/real/rounding.h"

#include <cmath>

#include "math/floats.h"

namespace isobit::math {
namespace {

/// `adjust` takes |x| and the integer nearest to that, and gives the size of the result.
Value to_whole(Value x, const auto& adjust) {
  if (!is_float(x.dtype())) return x;
  // Adding this leaves no room for a fraction. Floats at least this large are integers already.
  const double shift = std::ldexp(1.0, fraction_bits(x.dtype()));
  const Value size = abs(x);
  return with_sign_of(adjust(size, select(size < shift, (size + shift) - shift, size)), x);
}

Value down(Value size, Value nearest) { return select(nearest > size, nearest - 1, nearest); }
Value up(Value size, Value nearest) { return select(nearest < size, nearest + 1, nearest); }

}  // namespace

Value round(Value x) {
  return to_whole(x, [](Value /*size*/, Value nearest) { return nearest; });
}

Value floor(Value x) {
  return to_whole(x, [&](Value size, Value nearest) { return select(x < 0, up(size, nearest), down(size, nearest)); });
}

Value ceil(Value x) {
  return to_whole(x, [&](Value size, Value nearest) { return select(x < 0, down(size, nearest), up(size, nearest)); });
}

Value trunc(Value x) { return to_whole(x, down); }

}  // namespace isobit::math
