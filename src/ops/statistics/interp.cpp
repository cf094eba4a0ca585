#include <cmath>

#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/sorting.h"
#include "isobit/statistics.h"
#include "ops/indexing/selection.h"
#include "ops/reduce/reducing.h"

namespace isobit {
namespace {

/// The dtype of the result: that of the operands together, or the default float for integers.
DType interp_dtype(const Operand& x, const Array& xp, const Array& fp) {
  std::vector<DType> dtypes;
  std::vector<Scalar> numbers;
  for (const Operand& each : {x, Operand(xp), Operand(fp)}) {
    if (!is_inexact(ops::dtype_alone(each))) continue;
    if (const auto* array = std::get_if<Array>(&each)) {
      dtypes.push_back(array->dtype());
    } else {
      numbers.push_back(std::get<Scalar>(each));
    }
  }
  numbers.emplace_back(0.0);
  const DType dtype = math::common_dtype("interp", dtypes, numbers);
  ops::check_dtype("interp", dtype, xp.device().impl());
  return dtype;
}

/// The places at which the function is wanted and known, in one dtype, and its known values.
struct InterpPoints {
  Array x;
  Array xp;
  Array fp;

  /// Folds all places into one period, and adds the points just before and after it.
  void wrap(double period) {
    require(period != 0 && std::isfinite(period), "interp: the period is {}, but must be finite and not 0", period);
    period = std::abs(period);
    const Array folded = xp % period;
    const Array order = argsort(folded);
    const Array places = ops::take_checked(folded, order);
    const Array values = ops::take_checked(fp, order);
    const Slice first{.stop = 1};
    const Slice last{.start = -1};
    x = x % period;
    xp = concat({places[{last}] - period, places, places[{first}] + period});
    fp = concat({values[{last}], values, values[{first}]});
  }
};

/// upper - lower, which is not negative. That of two integers is exact until it is rounded to the dtype.
Array distance_between(const Array& lower, const Array& upper, DType dtype) {
  return is_float(lower.dtype()) ? upper - lower : astype(astype(upper, uint64) - astype(lower, uint64), dtype);
}

/// The line through the points (x0, f0) and (x1, f1), at x. All are real.
Array line_at(const Array& x, const Array& x0, const Array& x1, const Array& f0, const Array& f1) {
  const Array slope = (f1 - f0) / distance_between(x0, x1, f0.dtype());
  const Array forward = slope * distance_between(x0, x, f0.dtype()) + f0;
  // Beside an infinity, one of the two ends may still give a number.
  const Array backward = f1 - slope * distance_between(x, x1, f0.dtype());
  return where(isnan(forward), where(isnan(backward) & (f0 == f1), f0, backward), forward);
}

}  // namespace

Array interp(const Operand& x, const Array& xp, const Array& fp, const InterpOptions& options) {
  const ops::OneCall call;
  require(xp.ndim() == 1 && xp.size() > 0 && xp.shape() == fp.shape(),
          "interp: xp and fp have the shapes {} and {}, but must be vectors of one length, of 1 or more", xp.shape(),
          fp.shape());
  require<TypeError>(!is_complex(ops::dtype_alone(x)) && !is_complex(xp.dtype()),
                     "interp: x and xp are {} and {}, but complex numbers have no order; take real first",
                     ops::dtype_alone(x), xp.dtype());
  ops::check_same_device("interp", xp.device(), fp.device());
  const DType dtype = interp_dtype(x, xp, fp);
  const DType wide = widened(dtype);
  const bool are_integers = !options.period && is_integer(ops::dtype_alone(x)) && is_integer(xp.dtype());
  const Array known = astype(xp, are_integers ? xp.dtype() : part_dtype(wide));
  const std::vector<Array> places = ops::promoted("interp", {x, known});
  InterpPoints points{ops::flat(places[0]), places[1], astype(fp, wide)};
  if (options.period) points.wrap(*options.period);

  const Array found = searchsorted(points.xp, points.x, Side::right);
  const Array below = maximum(found - 1, 0);
  const Array above = minimum(found, points.xp.size() - 1);
  const Array x0 = ops::take_checked(points.xp, below);
  const Array x1 = ops::take_checked(points.xp, above);
  const Array f0 = ops::take_checked(points.fp, below);
  const Array f1 = ops::take_checked(points.fp, above);
  Array result = line_at(points.x, x0, x1, real(f0), real(f1));
  if (is_complex(wide)) {
    const Array imaginary = line_at(points.x, x0, x1, imag(f0), imag(f1));
    result = Array(graph::apply(math::complex_op, {result.impl(), imaginary.impl()}, wide));
  }
  result = where((points.x == x0) | (below == above), f0, result);
  const auto end_value = [&](const Operand& given) {
    return std::visit([&](const auto& value) { return full_like(points.fp[0], value); }, given);
  };
  if (options.left && !options.period) result = where(points.x < x0, end_value(*options.left), result);
  if (options.right && !options.period) result = where(points.x > x1, end_value(*options.right), result);
  return call.finish(reshape(astype(where(isnan(points.x), NAN, result), dtype), places[0].shape()));
}

}  // namespace isobit
