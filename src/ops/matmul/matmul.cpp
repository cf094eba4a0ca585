#include "ops/matmul/matmul.h"

#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "mma/orders.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"

namespace isobit {
namespace {

/// One call's dtypes and order.
class Multiplier {
 public:
  Multiplier(std::string_view op, const Array& a, const Array& b, const ProductOptions& options)
      : op_(op),
        common_(ops::promoted(op, {a, b})[0].dtype()),
        result_(options.dtype.value_or(common_)),
        order_(mma::checked_order(op, options.ordering, common_)) {
    ops::check_cast(op, common_, result_);
    ops::check_dtype(op, result_, a.device().impl());
    // Narrow integers wrap alike in 32 bits, which every device multiplies best.
    const DType own = widened(part_dtype(order_ != nullptr ? common_ : promote(common_, result_).value_or(common_)));
    accumulator_ = common_ == bool_ && result_ == bool_ ? int64 : itemsize(own) < 4 ? int32 : own;
  }

  /// An operand as the matmul reads it. A float that widens exactly does so there.
  Array prepared(const Array& x) const {
    if (common_ == bool_) return x.view(uint8);
    return is_inexact(x.dtype()) ? x : astype(x, common_);
  }

  /// Takes an operand's real part, or its imaginary part, to the shape that both broadcast to. The sums are over its
  /// last axis.
  using Arrange = std::function<Array(const Array&)>;

  ops::MatmulAccumulators accumulators(const Array& a, const Arrange& arrange_a, const Array& b,
                                       const Arrange& arrange_b) const {
    const auto of = [&](const Array& x, const Array& y) { return multiply(arrange_a(x), arrange_b(y)); };
    if (!is_complex(common_)) return {{of(prepared(a), prepared(b))}, result_};
    const Array x = astype(a, common_);
    const Array y = astype(b, common_);
    const std::array parts{real(x), imag(x), real(y), imag(y)};
    return {{of(parts[0], parts[2]), of(parts[1], parts[3]), of(parts[0], parts[3]), of(parts[1], parts[2])}, result_};
  }

 private:
  Array multiply(const Array& a, const Array& b) const {
    Shape shape = ops::broadcast_together(op_, a.shape(), b.shape());
    if (shape.back() > 0)
      return Array(graph::matmul(broadcast_to(a, shape).impl(), broadcast_to(b, shape).impl(), accumulator_, order_));
    shape.pop_back();
    return zeros(shape, {accumulator_, a.device()});
  }

  std::string_view op_;
  DType common_;
  DType result_;
  DType accumulator_;
  const mma::Order* order_;
};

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
  return multiplier.accumulators(
      a, [&](const Array& x) { return are_matrices ? expand_dims(x, {-2}) : x; }, b,
      [&](const Array& y) {
        const Array columns = y.ndim() > 1 ? matrix_transpose(y) : y;
        return are_matrices ? expand_dims(columns, {-3}) : columns;
      });
}

Array vecdot(const Array& a, const Array& b, int64_t axis, const ProductOptions& options) {
  const Multiplier multiplier("vecdot", a, b, options);
  require_axes("vecdot", a, b);
  const auto arrange = [&](const Array& x) { return moved_last("vecdot", x, {axis}); };
  require(arrange(a).dim(-1) == arrange(b).dim(-1), "vecdot: {} and {} differ along axis {}, which does not broadcast",
          a.shape(), b.shape(), axis);
  return multiplier.accumulators(is_complex(a.dtype()) ? conj(a) : a, arrange, b, arrange).finish();
}

Array tensordot(const Array& a, const Array& b, const Axes& of_a, const Axes& of_b, const ProductOptions& options) {
  const Multiplier multiplier("tensordot", a, b, options);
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
  return reshape(multiplier
                     .accumulators(
                         reshape(x, {rows, depth}), [](const Array& m) { return expand_dims(m, {1}); },
                         reshape(y, {layout::element_count(columns), depth}), std::identity())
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
