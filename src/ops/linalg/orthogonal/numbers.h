#pragma once

#include "ops/kernel_builder.h"

// Arithmetic on real or complex numbers, for kernels that serve both, and the memory that holds them.
namespace isobit::ops::orthogonal {

using math::conjugate;
using math::Number;
using math::NumberVariable;
using math::per_part;
using math::select_number;

inline Number operator+(const Number& a, const Number& b) { return per_part(std::plus(), a, b); }
inline Number operator-(const Number& a, const Number& b) { return per_part(std::minus(), a, b); }
inline Number operator-(const Number& x) { return per_part(std::negate(), x); }
inline Number operator*(const Number& x, Value factor) {
  return per_part([&](Value part) { return part * factor; }, x);
}
inline Number operator/(const Number& x, Value divisor) {
  return per_part([&](Value part) { return part / divisor; }, x);
}

inline Number operator*(const Number& a, const Number& b) {
  if (!a.is_complex()) return {a.real * b.real};
  return {fma(a.real, b.real, -a.imag * b.imag), fma(a.real, b.imag, a.imag * b.real)};
}
/// a b + c.
inline Number multiply_add(const Number& a, const Number& b, const Number& c) {
  if (!a.is_complex()) return {fma(a.real, b.real, c.real)};
  return {fma(a.real, b.real, fma(-a.imag, b.imag, c.real)), fma(a.real, b.imag, fma(a.imag, b.real, c.imag))};
}
/// |x|² + sum, with the bits of the real part of `multiply_add(conjugate(x), x, sum)`.
inline Value add_square(const Number& x, Value sum) {
  return fma(x.real, x.real, x.is_complex() ? fma(x.imag, x.imag, sum) : sum);
}

inline Number zero_like(const Number& x) {
  return per_part([](Value part) { return part.like(0); }, x);
}
/// A real value as a number of the model's kind.
inline Number number_like(const Number& model, Value real) {
  return {real, model.is_complex() ? real.like(0) : Value()};
}
inline Number zero_of(ir::Builder& builder, DType dtype, int lanes = 1) {
  const Value zero = builder.constant({part_dtype(dtype), lanes}, 0);
  return {zero, is_complex(dtype) ? zero : Value()};
}

/// Numbers in the memory of a group or of a thread, with each part in an array of its own.
class NumberScratch {
 public:
  NumberScratch(KernelBuilder& builder, DType dtype, int size, bool is_shared = true) : builder_(builder) {
    const ir::Memory own{ir::Memory::Space::local, part_dtype(dtype), size};
    for (int part = 0; part < (is_complex(dtype) ? 2 : 1); ++part)
      parts_.push_back(is_shared ? builder.scratch(own.dtype, size) : builder.declare(own));
  }

  Number load(Value index, int lanes = 1) const {
    return {builder_.load({parts_[0], index}, lanes),
            parts_.size() > 1 ? builder_.load({parts_[1], index}, lanes) : Value()};
  }
  void store(Value index, const Number& x, Value guard = {}) const {
    builder_.store({parts_[0], index, {}, guard}, x.real);
    if (x.is_complex()) builder_.store({parts_[1], index, {}, guard}, x.imag);
  }

 private:
  KernelBuilder& builder_;
  std::vector<int> parts_;
};

/// Names a stack of matrices among a launch's buffers and arguments.
struct StackArgument {
  int memory = -1;
  Argument offset{};
  ir::ArgumentList strides{};
  bool has_contiguous_rows = false;

  bool exists() const { return memory >= 0; }
};

/// A tensor of two axes is a stack of rows.
inline StackArgument pass_stack(LaunchBuilder& launch, const Tensor& x, bool writes) {
  if (!x.exists()) return {};
  Strides strides = x.view.strides;
  if (strides.size() == 2) strides.insert(strides.begin() + 1, 0);
  return {writes ? launch.write(x) : launch.read(x), launch.pass(x.view.offset), launch.pass_each(strides),
          strides[2] == 1};
}

/// One matrix of such a stack, in a kernel. Vectors run along its rows.
class MatrixAccess {
 public:
  MatrixAccess(KernelBuilder& builder, const StackArgument& stack, DType dtype, Value matrix)
      : builder_(builder), memory_(stack.memory), dtype_(dtype) {
    if (!stack.exists()) return;
    const std::vector<Value> strides = builder.arguments(stack.strides);
    start_ = builder.argument(stack.offset) + matrix * strides[0];
    row_stride_ = strides[1];
    if (!stack.has_contiguous_rows) column_stride_ = strides[2];
  }

  Number load(Value row, Value column, Value guard = {}, int lanes = 1) const {
    return block::load_number(builder_, address(row, column, guard, lanes), dtype_, lanes);
  }
  void store(Value row, Value column, const Number& x, Value guard = {}) const {
    block::store_number(builder_, address(row, column, guard, x.real.lanes()), x);
  }
  void prefetch(Value row, Value column) const {
    builder_.prefetch(memory_, address(row, column, {}, 1).index * (is_complex(dtype_) ? 2 : 1));
  }

 private:
  ir::Address address(Value row, Value column, Value guard, int lanes) const {
    const Value along = column_stride_.exists() ? convert(column, int64) * column_stride_ : convert(column, int64);
    return {memory_, start_ + convert(row, int64) * row_stride_ + along, lanes > 1 ? column_stride_ : Value(),
            guard.exists() && guard.dtype() != bool_ ? convert(guard, int64) : guard};
  }

  KernelBuilder& builder_;
  int memory_;
  DType dtype_;
  Value start_;
  Value row_stride_;
  Value column_stride_;
};

/// The lanes that a thread takes along a row.
inline int row_lanes(const Target& target, DType dtype) {
  return target.is_gpu() ? 1 : std::min(target.vector_bytes / itemsize(part_dtype(dtype)), 16);
}

/// Orders the group's accesses to memory, where it has several threads.
inline void meet(KernelBuilder& builder) {
  if (builder.threads() > 1) builder.barrier();
}

}  // namespace isobit::ops::orthogonal
