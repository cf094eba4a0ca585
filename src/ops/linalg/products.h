#pragma once

#include "runtime/launch.h"

// The steps that blocked algorithms add to their plans. Each works on views of stacks of matrices, whose axes are
// (count, rows, columns), and does nothing if its result has no elements. The operands may lie in the result's buffer,
// if they share no element with it.
namespace isobit::ops {

/// The rows or the columns from `first` to below `end`.
struct Span {
  int64_t first;
  int64_t end;

  int64_t size() const { return end - first; }
};

runtime::Tensor submatrix(const runtime::Tensor& x, Span rows, Span columns);
runtime::Tensor transposed(const runtime::Tensor& x);

/// An operand of a product.
struct Multiplicand {
  Multiplicand(runtime::Tensor of, bool conjugated = false) : matrices(std::move(of)), is_conjugated(conjugated) {}

  runtime::Tensor matrices;
  bool is_conjugated;
};
/// The conjugate transpose.
inline Multiplicand adjoint(const runtime::Tensor& x) { return {transposed(x), true}; }

// These have the bits of `a @ b`, `c + a @ b` and `c - a @ b`. All three stacks have one dtype, and `a` or `b` may have
// one matrix for all. A real product is fastest if the columns of `c` are contiguous. A complex one is four real ones.
// A stack may have more axes before its matrices.
void plan_product(runtime::Plan& plan, const runtime::Tensor& c, const Multiplicand& a, const Multiplicand& b);
void plan_add_product(runtime::Plan& plan, const runtime::Tensor& c, const Multiplicand& a, const Multiplicand& b);
void plan_subtract_product(runtime::Plan& plan, const runtime::Tensor& c, const Multiplicand& a, const Multiplicand& b);
/// Leaves `c` as it is, and stores `c - a @ b` in `to`.
void plan_difference(runtime::Plan& plan, const runtime::Tensor& to, const runtime::Tensor& c, const Multiplicand& a,
                     const Multiplicand& b);

// These take tensors of any rank.
void plan_copy(runtime::Plan& plan, const runtime::Tensor& to, const Multiplicand& from);
void plan_zeros(runtime::Plan& plan, const runtime::Tensor& to);

}  // namespace isobit::ops
