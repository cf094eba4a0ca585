#include "ops/linalg/triangular/elements.h"

#include "math/complex/functions.h"

namespace isobit::ops::triangular {
namespace {

Stack pass_view(LaunchBuilder& launch, const Tensor& x, int memory) {
  return {memory, x.dtype, launch.pass(x.view.offset), launch.pass_each(x.view.strides)};
}

}  // namespace

Number less_product(const Number& c, const Number& a, const Number& b) {
  const Value minus_real = -a.real;
  if (!c.is_complex()) return {fma(minus_real, b.real, c.real)};
  return {fma(a.imag, b.imag, fma(minus_real, b.real, c.real)), fma(-a.imag, b.real, fma(minus_real, b.imag, c.imag))};
}

Number scaled(const Number& x, Value factor) {
  return math::per_part([&](Value part) { return part * factor; }, x);
}

Value pivot_size(const Number& x) { return x.is_complex() ? abs(x.real) + abs(x.imag) : abs(x.real); }

Number one_for_zero(const Number& pivot) { return {select(pivot_size(pivot) == 0, 1, pivot.real), pivot.imag}; }

Divisor::Divisor(const Number& x) : denominator_(x.real) {
  if (!x.is_complex()) return;
  const Value larger = select(abs(x.real) < abs(x.imag), abs(x.imag), abs(x.real));
  turn_ = {x.real / larger, -x.imag / larger};
  denominator_ = math::complex::multiply(x, turn_).real;
}

Number Divisor::divide(const Number& dividend) const {
  return math::per_part([&](Value part) { return part / denominator_; },
                        dividend.is_complex() ? math::complex::multiply(dividend, turn_) : dividend);
}

Stack read_stack(LaunchBuilder& launch, const Tensor& x) { return pass_view(launch, x, launch.read(x)); }
Stack write_stack(LaunchBuilder& launch, const Tensor& x) { return pass_view(launch, x, launch.write(x)); }

Matrix Matrix::in_stack(KernelBuilder& builder, const Stack& stack, Value number) {
  const std::vector<Value> strides = builder.arguments(stack.strides);
  return {stack.memory, stack.dtype, builder.argument(stack.offset) + convert(number, int64) * strides[0], strides[1],
          strides[2]};
}

Matrix Matrix::scratch(KernelBuilder& builder, DType dtype, int rows, int pitch) {
  const int memory = builder.scratch(part_dtype(dtype), rows * pitch * (is_complex(dtype) ? 2 : 1));
  if (rows * pitch * itemsize(dtype) > plain_shared_bytes) builder.make_dynamic(memory);
  const Value zero = builder.integer(0, counter_dtype(builder));
  return {memory, dtype, zero, zero.like(pitch), zero.like(1)};
}

ir::Address Matrix::at(Input row, Input column, Value guard) const {
  const auto index = [&](const Input& given) {
    return given.value.exists() ? convert(given.value, origin.dtype()) : origin.like(given.number);
  };
  return {.memory = memory, .index = origin + index(row) * row_stride + index(column) * column_stride, .guard = guard};
}

Number Matrix::load(const ir::Address& address, int lanes) const {
  return block::load_number(origin.builder(), address, dtype, lanes);
}

void Matrix::store(const ir::Address& address, const Number& x) const {
  ir::Builder& builder = origin.builder();
  const bool is_seen = is_inexact(dtype) && builder.kernel().memories[memory].space == ir::Memory::Space::global;
  block::store_number(builder, address, is_seen ? math::per_part(ir::canonical, x) : x);
}

void share_range(KernelBuilder& builder, Input first, Value end, const std::function<void(Value)>& visit, int step) {
  const Value own = builder.is_gpu() ? builder.thread_id(end.dtype()) * step : end.like(0);
  builder.for_range(own + first, end, builder.threads() * step, visit);
}

void start_early_if_possible(KernelBuilder& builder) {
  if (builder.target.can_start_early) builder.start_early();
}

int cpu_lanes(DType dtype, int64_t count, const Target& target) {
  constexpr int widest_register = 64;
  const int full = std::min(target.vector_bytes, widest_register) / itemsize(part_dtype(dtype));
  return static_cast<int>(std::min<int64_t>(full, ceil_pow2(count)));
}

}  // namespace isobit::ops::triangular
