#pragma once

#include "ops/kernel_builder.h"

// What the kernels of the triangular factors share: the arithmetic that defines their bits, and access to matrices.
// Each element takes its updates in a fixed order, so the kernels are free to take the elements in any.
namespace isobit::ops::triangular {

using ir::Input;
using math::conjugate;
using math::Number;
using math::NumberVariable;

/// c - a b, with one fma, or with four for complex numbers. `a` is the triangular factor's element.
Number less_product(const Number& c, const Number& a, const Number& b);
Number scaled(const Number& x, Value factor);
/// What pivots are compared by: |real| + |imag|.
Value pivot_size(const Number& x);
/// A column whose pivot is zero stays as it is.
Number one_for_zero(const Number& pivot);

/// Smith's division, which does not overflow on the way and is plain division for real numbers.
class Divisor {
 public:
  explicit Divisor(const Number& x);
  Number divide(const Number& dividend) const;

 private:
  /// The conjugate of a complex divisor, scaled so that its larger part has size 1.
  Number turn_;
  Value denominator_;
};

/// A tensor of (count, rows, columns), as a launch has passed it.
struct Stack {
  int memory = -1;
  DType dtype = bool_;
  Argument offset{};
  ir::ArgumentList strides{};
};
Stack read_stack(LaunchBuilder& launch, const Tensor& x);
Stack write_stack(LaunchBuilder& launch, const Tensor& x);

/// One matrix in the kernel being built. A NaN becomes canonical as it is stored to a buffer, and not at each step.
struct Matrix {
  static Matrix in_stack(KernelBuilder& builder, const Stack& stack, Value number);
  /// Row-major, in the group's own memory.
  static Matrix scratch(KernelBuilder& builder, DType dtype, int rows, int pitch);

  ir::Address at(Input row, Input column, Value guard = {}) const;
  Number load(Input row, Input column, Value guard = {}) const { return load(at(row, column, guard), 1); }
  void store(Input row, Input column, const Number& x, Value guard = {}) const { store(at(row, column, guard), x); }
  Number load(const ir::Address& address, int lanes) const;
  void store(const ir::Address& address, const Number& x) const;

  int memory;
  DType dtype;
  Value origin;
  Value row_stride;
  Value column_stride;
};

/// Rows and columns are counted in it.
inline DType counter_dtype(const KernelBuilder& builder) { return builder.is_gpu() ? int32 : int64; }
/// Visits the numbers from `first` to below `end` that fall to this thread, each `step` apart.
void share_range(KernelBuilder& builder, Input first, Value end, const std::function<void(Value)>& visit, int step = 1);
/// These kernels are short and come in long chains, so the time between two launches counts.
void start_early_if_possible(KernelBuilder& builder);

/// The elements whose parts each fill a CPU's register, or the least power of two that holds `count`.
int cpu_lanes(DType dtype, int64_t count, const Target& target);

}  // namespace isobit::ops::triangular
