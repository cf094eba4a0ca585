#include "mma/software/step.h"

#include "math/floats.h"

namespace isobit::mma {
namespace {

using ir::Value;
using math::power_of_two;

constexpr int bias = exponent_bias(float32);
constexpr int fraction = fraction_bits(float32);

Value exponent_of(Value x) { return ((math::word_of(x) >> fraction) & 0xff) - bias; }

}  // namespace

Unpacked unpack(Value x, DType dtype) {
  const Value exponent = min(max(exponent_of(x), least_normal_exponent(dtype)), bias);
  return {x * power_of_two(1 - exponent, float32), select(x == 0, exponent_of_zero, exponent)};
}

SoftwareStep::SoftwareStep(const Order& order, Value accumulator)
    : fraction_bits_(order.fraction_bits),
      before_(unpack(accumulator, float32)),
      top_(max(before_.exponent, order.least_exponent)),
      units_(before_.exponent.like(0)),
      special_(before_.significand) {}

void SoftwareStep::weigh(const Unpacked& a, const Unpacked& b) const {
  top_.set(max(top_.get(), a.exponent + b.exponent));
}

Value SoftwareStep::in_units(Value significand, Value exponent) const {
  // Anything this far down truncates to zero, and is still a normal number.
  constexpr int far_down = -32;
  return convert(significand * power_of_two(max(exponent - top_.get() + fraction_bits_, far_down), float32), int32);
}

void SoftwareStep::add(const Unpacked& a, const Unpacked& b) const {
  const Value product = a.significand * b.significand;
  units_.set(units_.get() + in_units(product, a.exponent + b.exponent - 2));
  special_.set(special_.get() + product);
}

Value SoftwareStep::result() const {
  // The products must fit an int32. With the accumulator, the sign takes a 33rd bit.
  static_assert(
      std::ranges::all_of(orders, [](auto* each) { return floor_log2(each->products) + each->fraction_bits < 30; }));
  const Value products = units_.get();
  const Value before = in_units(before_.significand, before_.exponent - 1);
  const Value is_negative = (products >> 1) + (before >> 1) + (products & before & 1) < 0;
  const Value size = bitcast(select(is_negative, -(products + before), products + before), uint32);

  // Drop the bits past a float32's, so that all that follows is exact.
  constexpr int spare_bits = 31 - fraction;
  const Value unit = top_.get() - fraction_bits_;
  const Value length = exponent_of(convert(bitcast(size >> spare_bits, int32), float32)) + spare_bits;
  const Value dropped = max(max(length - fraction, least_normal_exponent(float32) - fraction - unit), 0);
  const Value kept = bitcast(size >> bitcast(dropped, uint32), int32);
  const Value total = math::scale(convert(select(is_negative, -kept, kept), float32), unit + dropped);
  return select(math::is_finite(special_.get()), total, special_.get());
}

}  // namespace isobit::mma
