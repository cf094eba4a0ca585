#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/sequences.h"
#include "ops/array/one_call.h"
#include "ops/indexing/selection.h"

namespace isobit::nn {

Array as_strided_scatter(const Array& x, const Array& values, const Strides& strides, int64_t offset) {
  constexpr const char* op = "as_strided_scatter";
  const ops::OneCall whole;
  require(length(strides) == values.ndim(),
          "{}: the strides are {}; give one for each axis of the values, which are {}", op, strides, values.shape());
  ops::check_same_device(op, x.device(), values.device());
  ops::check_cast(op, values.dtype(), x.dtype());
  if (values.size() == 0) return x;

  const auto require_inside = [&](bool is_inside) {
    require(
        is_inside,
        "{}: values of shape {}, with the strides {} and the offset {}, reach outside the {} elements of the array; "
        "count both in elements",
        op, values.shape(), strides, offset, x.size());
  };
  require_inside(offset >= 0 && offset < x.size());
  int64_t room_before = offset;
  int64_t room_after = x.size() - 1 - offset;
  Array positions = full({}, offset, {int64, x.device()});
  for (int axis = 0; axis < values.ndim(); ++axis) {
    const int64_t steps = values.dim(axis) - 1;
    const int64_t stride = steps > 0 ? strides[axis] : 0;
    if (steps > 0) require_inside(stride >= -room_before / steps && stride <= room_after / steps);
    (stride < 0 ? room_before : room_after) -= std::abs(stride) * steps;
    positions = expand_dims(positions, {axis}) + arange(steps + 1, {int64, x.device()}) * stride;
  }
  const Array updated = ops::scatter(ops::flat(x), {.target = layout::View::row_major({x.size()}),
                                                    .keys = ops::flat(positions),
                                                    .updates = ops::flat(astype(values, x.dtype()))});
  return whole.finish(reshape(updated, x.shape()));
}

}  // namespace isobit::nn
