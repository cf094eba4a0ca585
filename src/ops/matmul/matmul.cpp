#include "ops/matmul/matmul.h"

#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"

namespace isobit {
namespace {

/// Puts these axes last, as they are listed.
Array moved_last(std::string_view op, const Array& x, const Axes& axes) {
  const std::uint32_t moved = ops::checked_axes(op, axes, x.ndim());
  Axes order;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if ((moved >> axis & 1) == 0) order.push_back(axis);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  return permute_dims(x, order);
}

void require_axes(std::string_view op, const Array& a, const Array& b) {
  require(a.ndim() > 0 && b.ndim() > 0, "{}: takes arrays with axes, not the shapes {} and {}; scale with *", op,
          a.shape(), b.shape());
}

}  // namespace

ops::Multiplier::Multiplier(std::string_view of_op, const Array& a, const Array& b, const ProductOptions& options)
    : op(of_op),
      common(promoted(op, {a, b})[0].dtype()),
      result(options.dtype.value_or(common)),
      order(mma::checked_order(op, options.ordering, common)) {
  check_cast(op, common, result);
  check_dtype(op, result, a.device().impl());
  // Narrow integers wrap alike in 32 bits, which every device multiplies best.
  const DType own = widened(part_dtype(order != nullptr ? common : promote(common, result).value_or(common)));
  accumulator = common == bool_ && result == bool_ ? int64 : itemsize(own) < 4 ? int32 : own;
}

ops::MatmulAccumulators ops::Multiplier::accumulators(
    const Array& a, const Array& b, const std::function<Array(const Array&, const Array&)>& multiply) const {
  // A float that widens exactly does so in the kernel.
  const auto prepared = [&](const Array& x) {
    return common == bool_ ? x.view(uint8) : is_inexact(x.dtype()) ? x : astype(x, common);
  };
  if (!is_complex(common)) return {{multiply(prepared(a), prepared(b))}, result};
  const Array x = astype(a, common);
  const Array y = astype(b, common);
  const std::array parts{real(x), imag(x), real(y), imag(y)};
  return {{multiply(parts[0], parts[2]), multiply(parts[1], parts[3]), multiply(parts[0], parts[3]),
           multiply(parts[1], parts[2])},
          result};
}

Array ops::Multiplier::contract(const Array& a, const Array& b) const {
  Shape shape = broadcast_together(op, a.shape(), b.shape());
  if (shape.back() > 0)
    return Array(graph::matmul(broadcast_to(a, shape).impl(), broadcast_to(b, shape).impl(), accumulator, {.order = order}));
  shape.pop_back();
  return zeros(shape, {accumulator, a.device()});
}

Array ops::MatmulAccumulators::finish() const {
  if (parts.size() == 1) return astype(parts[0], result);
  const DType dtype = parts[0].dtype() == float32 ? complex64 : complex128;
  return astype(
      Array(graph::apply(math::complex_op, {(parts[0] - parts[1]).impl(), (parts[2] + parts[3]).impl()}, dtype)),
      result);
}

Array matmul(const Array& a, const Array& b, const ProductOptions& options) {
  const ops::OneCall whole;
  return whole.finish(ops::matmul_accumulators(a, b, options).finish());
}

ops::MatmulAccumulators ops::matmul_accumulators(const Array& a, const Array& b, const ProductOptions& options) {
  const Multiplier multiplier("matmul", a, b, options);
  require_axes("matmul", a, b);
  require(a.dim(-1) == b.dim(b.ndim() > 1 ? -2 : -1), "matmul: {} and {} differ in the inner size; is one transposed?",
          a.shape(), b.shape());
  const auto batch = [](const Array& x) { return Shape(x.shape().begin(), x.shape().end() - std::min(x.ndim(), 2)); };
  require(layout::broadcast_shapes(batch(a), batch(b)).has_value(),
          "matmul: {} and {} do not broadcast before their last two axes; there, sizes must be equal or 1", a.shape(),
          b.shape());
  require(std::max(a.ndim(), b.ndim()) < max_rank, "matmul: takes up to {} dimensions; join some with reshape",
          max_rank - 1);
  const bool are_matrices = a.ndim() > 1 && b.ndim() > 1;
  return multiplier.accumulators(a, b, [&](const Array& x, const Array& y) {
    const Array columns = y.ndim() > 1 ? matrix_transpose(y) : y;
    return are_matrices ? multiplier.contract(expand_dims(x, {-2}), expand_dims(columns, {-3}))
                        : multiplier.contract(x, columns);
  });
}

Array vecdot(const Array& a, const Array& b, int64_t axis, const ProductOptions& options) {
  const ops::Multiplier multiplier("vecdot", a, b, options);
  require_axes("vecdot", a, b);
  const auto arrange = [&](const Array& x) { return moved_last("vecdot", x, {axis}); };
  require(arrange(a).dim(-1) == arrange(b).dim(-1), "vecdot: {} and {} differ along axis {}, which does not broadcast",
          a.shape(), b.shape(), axis);
  const auto multiply = [&](const Array& x, const Array& y) { return multiplier.contract(arrange(x), arrange(y)); };
  return multiplier.accumulators(is_complex(a.dtype()) ? conj(a) : a, b, multiply).finish();
}

Array tensordot(const Array& a, const Array& b, const Axes& of_a, const Axes& of_b, const ProductOptions& options) {
  const ops::Multiplier multiplier("tensordot", a, b, options);
  require(of_a.size() == of_b.size(), "tensordot: the axes {} and {} differ in number; list them in pairs", of_a, of_b);
  const Array x = moved_last("tensordot", a, of_a);
  const Array y = moved_last("tensordot", b, of_b);
  const int count = length(of_a);
  const Shape summed(x.shape().end() - count, x.shape().end());
  require(summed == Shape(y.shape().end() - count, y.shape().end()),
          "tensordot: axes {} of {} and axes {} of {} differ in size; paired axes must be equal", of_a, a.shape(), of_b,
          b.shape());

  Shape shape(x.shape().begin(), x.shape().end() - count);
  const int64_t rows = layout::element_count(shape);
  const Shape columns(y.shape().begin(), y.shape().end() - count);
  shape.insert(shape.end(), columns.begin(), columns.end());
  ops::check_shape("tensordot", shape);
  const int64_t depth = layout::element_count(summed);
  const auto multiply = [&](const Array& left, const Array& right) {
    return multiplier.contract(expand_dims(left, {1}), right);
  };
  return reshape(
      multiplier.accumulators(reshape(x, {rows, depth}), reshape(y, {layout::element_count(columns), depth}), multiply)
          .finish(),
      shape);
}

Array tensordot(const Array& a, const Array& b, int64_t count, const ProductOptions& options) {
  require(count >= 0 && count <= std::min(a.ndim(), b.ndim()),
          "tensordot: cannot sum over {} axes of the shapes {} and {}; give 0 to {}", count, a.shape(), b.shape(),
          std::min(a.ndim(), b.ndim()));
  const Axes all = layout::axes_in_order(a.ndim());
  return tensordot(a, b, {all.end() - count, all.end()}, {all.begin(), all.begin() + count}, options);
}

}  // namespace isobit
