#include <cmath>

#include "bridge/arrays.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/sorting.h"
#include "ops/sort/reduced_rows.h"

namespace isobit {
namespace {

Array halfway(const Array& a, const Array& b) {
  const Array total = a + b;
  return where(isinf(total), a * 0.5 + b * 0.5, total * 0.5);
}

Array median_of(const char* op, bool skips_nan, const Array& x, const ReducedAxes& axes, const MedianOptions& options) {
  const ops::OneCall whole;
  const ops::ReducedRows flat(op, x, axes, options.keepdims);
  const DType dtype = options.lower ? x.dtype() : ops::inexact_dtype(op, x, {});
  if (x.size() == 0) return ops::of_empty_rows(op, x, flat, flat.result_shape, dtype);

  // NaN comes last.
  const Array sorted = sort(flat.rows);
  const Array count = skips_nan ? count_nonzero(!isnan(flat.rows), 1, {.keepdims = true})
                                : full({flat.rows.dim(0), 1}, flat.rows.dim(1), {int64, x.device()});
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
