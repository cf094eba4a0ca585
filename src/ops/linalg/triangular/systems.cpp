#include "ops/linalg/triangular/systems.h"

#include "isobit/elementwise.h"
#include "isobit/linalg.h"
#include "ops/arguments.h"

namespace isobit::ops::triangular {

Systems::Systems(std::string_view op, const Array& a, const Array& b)
    : matrices(Matrices::square(op, promoted(op, {a, b})[0])),
      sides(astype(b, matrices.stack.dtype())),
      is_vector_(b.ndim() == 1) {
  if (is_vector_) sides = expand_dims(sides, {1});
  require(b.ndim() > 0 && sides.dim(-2) == matrices.rows(),
          "{}: right-hand sides of shape {} do not fit matrices of shape {}; give one vector of {} elements, or "
          "matrices of as many rows, such as b[..., None] for a batch of vectors",
          op, b.shape(), a.shape(), matrices.rows());
  const std::optional<Shape> batch =
      layout::broadcast_shapes(matrices.batch, {sides.shape().begin(), sides.shape().end() - 2});
  require(batch.has_value(),
          "{}: {} and {} do not broadcast before their last two axes; there, sizes must be equal or 1", op, a.shape(),
          b.shape());

  Shape shape = batch.value_or(Shape());
  const int rank = length(shape);
  Axes shared;
  int64_t columns = sides.dim(-1);
  for (int axis = 0; axis < rank; ++axis) {
    const int own = axis - rank + length(matrices.batch);
    const bool is_shared = own < 0 || matrices.batch[own] == 1;
    (is_shared ? shared : order_).push_back(axis);
    if (is_shared) columns *= shape[axis];
  }
  order_.push_back(rank);
  order_.insert(order_.end(), shared.begin(), shared.end());
  order_.push_back(rank + 1);
  shape.insert(shape.end(), sides.shape().end() - 2, sides.shape().end());
  ordered_shape_ = layout::permuted(shape, order_);
  sides = reshape(permute_dims(broadcast_to(sides, shape), order_), {matrices.count(), matrices.rows(), columns});
}

Array Systems::as_given(const Array& solutions) const {
  const Array x = moveaxis(reshape(solutions, ordered_shape_), layout::axes_in_order(length(order_)), order_);
  return is_vector_ ? squeeze(x, {-1}) : x;
}

}  // namespace isobit::ops::triangular
