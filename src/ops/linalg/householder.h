#pragma once

#include <vector>

#include "math/number.h"
#include "runtime/launch.h"

// A Householder reflector is H = I - tau v vᴴ, where v starts with 1. It is chosen so that Hᴴ turns a vector (alpha,
// x...) into (beta, 0...), with a real beta. The signs are LAPACK's.
namespace isobit::ops {

/// A reflector in a kernel.
struct Reflector {
  /// `squares` is the sum of |x|². It must not overflow, and a sum below 2^-96 (in float64, 2^-960) counts as zero. So
  /// at an unknown scale, multiply alpha and x by their `unit_scale` first, and divide beta by it.
  Reflector(const math::Number& alpha, ir::Value squares);

  /// The element of v for an element of x.
  math::Number element(const math::Number& x) const;
  /// Hᴴ subtracts this many times (head, x...) from a vector (first, y...), where `dot` is xᴴ y.
  math::Number multiple(const math::Number& first, const math::Number& dot) const;

  /// Its sign is the opposite of that of alpha's real part, unless H is the identity.
  ir::Value beta;
  /// It is 0 if x is zero and alpha is real.
  math::Number tau;
  /// alpha - beta.
  math::Number head;
  /// 1 / head and -1 / beta, or zeros for the identity.
  math::Number head_inverse;
  ir::Value beta_inverse;
};

/// A normal power of two that brings `largest`, which is not negative, into [1, 4), or a subnormal one near there.
ir::Value unit_scale(ir::Value largest);
/// The greater magnitude of the two parts.
ir::Value largest_part(const math::Number& x);

/// The product Q = H_0 H_1 ... of k reflectors, for each of a stack of matrices.
struct Reflectors {
  /// (count, rows, k), with any strides. Column j is v of H_j, which has zeros above row j and 1 in it.
  runtime::Tensor vectors;
  /// (count, k), with any strides.
  runtime::Tensor taus;
  /// The triangular factors of the first few blocks of reflectors, if they are known already.
  std::vector<runtime::Tensor> triangles{};
};

// These take stacks as products.h does, with any strides and at least one element. What they return lies in
// temporaries of the plan.

/// Factors `a`, at any scale, as Q R, and leaves it as it is. `r` has its columns, and from min(rows, columns) to all
/// of its rows. It gets zeros below the diagonal.
Reflectors plan_qr(runtime::Plan& plan, const runtime::Tensor& a, const runtime::Tensor& r);
/// The reflectors whose vectors lie below the diagonal of `stored`, one for each tau. The rest of it has no effect.
Reflectors plan_unpack_reflectors(runtime::Plan& plan, const runtime::Tensor& stored, const runtime::Tensor& taus);
/// Replaces `c` by Q c, or by Qᴴ c. A column has the same bits beside any others.
void plan_apply_reflectors(runtime::Plan& plan, const Reflectors& reflectors, const runtime::Tensor& c,
                           bool is_adjoint = false);
/// Stores the first columns of Q, at least k of them, in `q`.
void plan_form_reflectors(runtime::Plan& plan, const Reflectors& reflectors, const runtime::Tensor& q);

}  // namespace isobit::ops
