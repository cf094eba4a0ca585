#pragma once

#include "ir/builder.h"
#include "mma/orders.h"

// Builds Order::step in the IR, from float32 and int32 alone, for devices that lack the matrix unit.
namespace isobit::mma {

/// x = significand · 2^(exponent - 1). An infinity or a NaN is its own significand.
struct Unpacked {
  ir::Value significand;
  ir::Value exponent;
};
/// From a float32 that holds a value of `dtype`.
Unpacked unpack(ir::Value x, DType dtype);

/// One step of one accumulator. It sees the products twice: first to `weigh` each, then to `add` each.
class SoftwareStep {
 public:
  SoftwareStep(const Order& order, ir::Value accumulator);

  void weigh(const Unpacked& a, const Unpacked& b) const;
  void add(const Unpacked& a, const Unpacked& b) const;
  ir::Value result() const;

 private:
  /// significand · 2^exponent, in whole units of the last bit that is kept.
  ir::Value in_units(ir::Value significand, ir::Value exponent) const;

  int fraction_bits_;
  Unpacked before_;
  ir::Variable top_;
  ir::Variable units_;
  /// Finite unless an operand is not, and then it is the result.
  ir::Variable special_;
};

}  // namespace isobit::mma
