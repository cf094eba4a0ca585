#include <cmath>

#include "bridge/arrays.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/sorting.h"
#include "ops/reduce/reducing.h"

namespace isobit {
namespace {

/// The reduced axes as one, which comes last.
struct MedianRows {
  MedianRows(const char* op, const Array& x, const ReducedAxes& axes, bool keepdims) : rows(x) {
    const uint64_t reduced = axes.listed ? ops::checked_axes(op, *axes.listed, x.ndim()) : low_bits(x.ndim());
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

Array halfway(const Array& a, const Array& b) {
  const Array total = a + b;
  return where(isinf(total), a * 0.5 + b * 0.5, total * 0.5);
}

Array median_of(const char* op, bool skips_nan, const Array& x, const ReducedAxes& axes, const MedianOptions& options) {
  const ops::OneCall whole;
  require<TypeError>(!is_complex(x.dtype()), "{}: does not take {}, which has no order; take abs or real first", op,
                     x.dtype());
  const DType dtype = options.lower ? x.dtype() : ops::inexact_dtype(op, x, {});
  const MedianRows flat(op, x, axes, options.keepdims);
  const int64_t size = flat.rows.dim(1);
  require(size > 0 || is_float(dtype), "{}: an array of shape {} is empty along a reduced axis, and {} has no NaN", op,
          x.shape(), dtype);
  if (x.size() == 0) return full(flat.result_shape, is_float(dtype) ? Scalar(NAN) : Scalar(false), {dtype, x.device()});

  // NaN comes last.
  const Array sorted = sort(flat.rows);
  const Array count = skips_nan ? count_nonzero(!isnan(flat.rows), 1, {.keepdims = true})
                                : full({flat.rows.dim(0), 1}, size, {int64, x.device()});
  Array middle = bridge::take_in_range(sorted, maximum(count - 1, 0) >> 1, 1);
  if (!options.lower) {
    const Array upper = bridge::take_in_range(sorted, count >> 1, 1);
    middle = astype(halfway(ops::accumulated(middle, dtype), ops::accumulated(upper, dtype)), dtype);
  }
  if (is_float(x.dtype()))
    middle = where(isnan(skips_nan ? middle : sorted[{Slice{}, Slice{.start = -1}}]), NAN, middle);
  return whole.finish(reshape(middle, flat.result_shape));
}

}  // namespace

Array median(const Array& x, const ReducedAxes& axes, const MedianOptions& options) {
  return median_of("median", false, x, axes, options);
}

Array nanmedian(const Array& x, const ReducedAxes& axes, const MedianOptions& options) {
  return median_of("nanmedian", true, x, axes, options);
}

}  // namespace isobit
