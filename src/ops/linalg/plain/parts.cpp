#include <algorithm>

#include "isobit/elementwise.h"
#include "isobit/linalg.h"
#include "ops/reduce/reducing.h"

namespace isobit::linalg {
namespace {

Array diagonal_view(std::string_view op, const Array& x, int64_t offset) {
  require<LinAlgError>(x.ndim() >= 2, "{}: takes matrices, but an array of shape {} has fewer than two axes", op,
                       x.shape());
  layout::View view = x.impl().view;
  const int rows = x.ndim() - 2;
  const int64_t column = std::clamp<int64_t>(offset, 0, x.dim(-1));
  const int64_t row = -std::clamp<int64_t>(offset, -x.dim(-2), 0);
  view.shape[rows] = std::min(x.dim(-2) - row, x.dim(-1) - column);
  if (view.shape[rows] > 0) view.offset += row * view.strides[rows] + column * view.strides.back();
  view.strides[rows] += view.strides.back();
  view.shape.pop_back();
  view.strides.pop_back();
  return ops::with_view(x, std::move(view));
}

}  // namespace

Array diagonal(const Array& x, int64_t offset) { return diagonal_view("diagonal", x, offset); }

Array trace(const Array& x, int64_t offset, std::optional<DType> dtype) {
  const ops::OneCall whole;
  return whole.finish(sum(diagonal_view("trace", x, offset), -1, {.dtype = ops::total_dtype("trace", x, dtype)}));
}

Array outer(const Array& a, const Array& b) {
  const ops::OneCall whole;
  require(a.ndim() == 1 && b.ndim() == 1, "outer: takes two vectors, not the shapes {} and {}; flatten them first",
          a.shape(), b.shape());
  const std::vector<Array> both = ops::promoted("outer", {a, b});
  return whole.finish(expand_dims(both[0], {1}) * both[1]);
}

Array cross(const Array& a, const Array& b, int64_t axis) {
  const ops::OneCall whole;
  const std::vector<Array> both = ops::promoted("cross", {a, b});
  const DType dtype = both[0].dtype();
  require<TypeError>(dtype != bool_, "cross: does not take bool; convert the vectors to integers first");
  const auto components = [&](const Array& x) {
    const int own = ops::checked_axis("cross", axis, x.ndim());
    require(x.dim(own) == 3, "cross: takes vectors of 3 elements, but axis {} of shape {} has {}; name another axis",
            axis, x.shape(), x.dim(own));
    return unstack(astype(x, widened(dtype)), own);
  };
  const std::vector<Array> u = components(both[0]);
  const std::vector<Array> v = components(both[1]);
  ops::broadcast_together("cross", u[0].shape(), v[0].shape());
  const auto minor_of = [&](int i, int j) { return astype(u[i] * v[j] - u[j] * v[i], dtype); };
  return whole.finish(stack({minor_of(1, 2), minor_of(2, 0), minor_of(0, 1)}, axis));
}

}  // namespace isobit::linalg
