#include "isobit/decimals.h"

#include <algorithm>
#include <cmath>

#include "base/platform.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"

namespace isobit {
namespace {

/// The nearest multiple of 10^digits. A tie goes to the even multiple, and one that does not fit wraps.
Array round_integers(const Array& x, int64_t digits) {
  constexpr int most_digits = 19;
  if (digits > most_digits) return zeros_like(x);
  uint64_t unit = 1;
  for (int64_t i = 0; i < digits; ++i) unit *= 10;
  const Array is_negative = x < 0;
  const Array bits = astype(x, uint64);
  const Array size = where(is_negative, 0 - bits, bits);
  const Array units = floor_divide(size, unit);
  const Array rest = size - units * unit;
  const Array rounded = (units + astype(rest + (units & 1) > unit / 2, uint64)) * unit;
  return astype(where(is_negative, 0 - rounded, rounded), x.dtype());
}

Array round_reals(const Array& x, int64_t decimals, int64_t digits) {
  const platform::DefaultFloatMode float_mode;
  double unit = 1;
  for (int64_t i = 0; i < digits; ++i) unit *= 10;
  const Array wide = astype(x, widened(x.dtype()));
  if (decimals < 0) {
    const Array units = round(wide / unit);
    return astype(where(isfinite(wide), where(units == 0, units, units * unit), wide), x.dtype());
  }
  // A number that overflows when it is scaled has no digit that far after the point.
  const Array scaled = wide * unit;
  return astype(where(isfinite(scaled), round(scaled) / unit, wide), x.dtype());
}

}  // namespace

Array round(const Array& x, int64_t decimals) {
  if (decimals == 0 || (decimals > 0 && !is_inexact(x.dtype()))) return round(x);
  const ops::OneCall call;
  // No float has a power of ten beyond this.
  constexpr int64_t limit = 309;
  const int64_t digits = std::abs(std::clamp(decimals, -limit, limit));
  if (!is_inexact(x.dtype())) return call.finish(round_integers(x, digits));
  if (!is_complex(x.dtype())) return call.finish(round_reals(x, decimals, digits));
  const std::vector parts{round_reals(real(x), decimals, digits).impl(), round_reals(imag(x), decimals, digits).impl()};
  return call.finish(Array(graph::apply(math::complex_op, parts, x.dtype())));
}

}  // namespace isobit
