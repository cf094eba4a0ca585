#include "ops/fft/roots.h"

#include <cmath>
#include <utility>

#include "base/platform.h"

namespace isobit::fft {
namespace {

using Wide = Roots::Wide;
using WideComplex = Roots::Complex<Wide>;

Wide normalized(double larger, double smaller) {
  const double high = larger + smaller;
  return {high, smaller - (high - larger)};
}

/// The terms here never nearly cancel, so one step of correction is enough.
Wide operator+(Wide a, Wide b) {
  const double high = a.high + b.high;
  const double of_b = high - a.high;
  return normalized(high, (a.high - (high - of_b)) + (b.high - of_b) + (a.low + b.low));
}

Wide operator-(Wide x) { return {-x.high, -x.low}; }

Wide operator*(Wide a, Wide b) {
  const double high = a.high * b.high;
  return normalized(high, std::fma(a.high, b.high, -high) + (a.high * b.low + a.low * b.high));
}

Wide operator/(Wide a, double b) {
  const double high = a.high / b;
  return normalized(high, (std::fma(-high, b, a.high) + a.low) / b);
}

/// The cosine and the sine of π/4 · steps / order, by Taylor's series.
WideComplex in_first_octant(int64_t steps, int64_t order) {
  constexpr Wide quarter_pi{0x1.921fb54442d18p-1, 0x1.1a62633145c07p-55};
  const Wide angle = quarter_pi * (Wide{static_cast<double>(steps)} / static_cast<double>(order));
  const Wide square = -(angle * angle);
  Wide cos{1};
  Wide sin{1};
  for (int power = 28; power > 0; power -= 2) {
    cos = Wide{1} + square * cos / (power * (power - 1));
    sin = Wide{1} + square * sin / (power * (power + 1));
  }
  return {cos, sin * angle};
}

double rounded(Wide x, DType dtype) {
  if (dtype == float64) return x.high;
  // Rounding to an odd last bit first keeps the second rounding from making an error of its own.
  const bool is_even = std::bit_cast<uint64_t>(x.high) % 2 == 0;
  return static_cast<float>(x.low != 0 && is_even ? std::nextafter(x.high, x.low > 0 ? 2.0 : 0.0) : x.high);
}

}  // namespace

Roots::Roots(int64_t order) : order_(order) {
  const platform::DefaultFloatMode float_mode;
  const int64_t stride = int64_t{1} << (floor_log2(order) + 1) / 2;
  for (int64_t steps = 0; steps < stride; ++steps) fine_.push_back(in_first_octant(steps, order));
  for (int64_t steps = 0; steps <= order; steps += stride) coarse_.push_back(in_first_octant(steps, order));
}

Roots::Complex<double> Roots::operator()(int64_t power, DType dtype) const {
  const int64_t octant = 8 * power / order_;
  const int64_t past = 8 * power - octant * order_;
  const int64_t steps = octant % 2 == 0 ? past : order_ - past;
  const WideComplex& a = coarse_[steps >> floor_log2(std::ssize(fine_))];
  const WideComplex& b = fine_[steps & (std::ssize(fine_) - 1)];
  double cos = rounded(a.real * b.real + -(a.imag * b.imag), dtype);
  double sin = rounded(a.imag * b.real + a.real * b.imag, dtype);
  if ((octant + 1) % 4 >= 2) std::swap(cos, sin);
  // Subtracting from zero gives no -0.
  return {octant >= 2 && octant < 6 ? 0 - cos : cos, octant < 4 ? 0 - sin : sin};
}

}  // namespace isobit::fft
