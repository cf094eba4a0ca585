#pragma once

#include <cmath>

#include "isobit/creation.h"
#include "ops/reduce/reducing.h"

namespace isobit::ops {

/// An array as a matrix with a row for each result of a reduction, for the reductions that sort.
struct ReducedRows {
  ReducedRows(const char* op, const Array& x, const ReducedAxes& axes, bool keepdims) : rows(x) {
    require<TypeError>(!is_complex(x.dtype()), "{}: does not take {}, which has no order; take abs or real first", op,
                       x.dtype());
    const uint64_t reduced = axes.listed ? checked_axes(op, *axes.listed, x.ndim()) : low_bits(x.ndim());
    Axes kept;
    Axes others;
    int64_t count = 1;
    for (int axis = 0; axis < x.ndim(); ++axis) {
      const bool is_reduced = (reduced >> axis & 1) != 0;
      (is_reduced ? others : kept).push_back(axis);
      if (is_reduced) count *= x.dim(axis);
      if (!is_reduced || keepdims) result_shape.push_back(is_reduced ? 1 : x.dim(axis));
    }
    kept.insert(kept.end(), others.begin(), others.end());
    rows = reshape(permute_dims(x, kept), {layout::element_count(result_shape), count});
  }

  Array rows;
  Shape result_shape;
};

/// The result of such a reduction of an array with no elements. It is NaN if an empty axis is reduced.
inline Array of_empty_rows(const char* op, const Array& x, const ReducedRows& flat, const Shape& shape, DType dtype) {
  require(flat.rows.dim(1) > 0 || is_float(dtype),
          "{}: an array of shape {} is empty along a reduced axis, and {} has no NaN", op, x.shape(), dtype);
  return full(shape, is_float(dtype) ? Scalar(NAN) : Scalar(false), {dtype, x.device()});
}

}  // namespace isobit::ops
