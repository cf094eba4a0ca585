#include "ops/reduce/normalization.h"

#include <cmath>

#include "isobit/manipulation.h"
#include "isobit/nn.h"
#include "ops/reduce/reducing.h"

namespace isobit::ops {

DType norm_dtype(std::string_view op, const Array& x, std::initializer_list<std::optional<Array>> parameters) {
  SmallVector<DType> dtypes{x.dtype()};
  for (const std::optional<Array>& parameter : parameters) {
    if (!parameter) continue;
    check_same_device(op, x.device(), parameter->device());
    dtypes.push_back(parameter->dtype());
  }
  const DType common = math::common_dtype(op, dtypes, {});
  require<TypeError>(!is_complex(common), "{}: does not take {}; take abs or real first", op, common);
  return is_float(common) ? common : default_dtype();
}

void check_eps(std::string_view op, double eps) {
  require(eps >= 0, "{}: eps is {}; it must be 0 or a small positive number, such as 1e-5", op, eps);
}

}  // namespace isobit::ops

namespace isobit::nn {
namespace {

/// One call: the elements in the dtype that it computes in, and reductions that broadcast against them.
struct Normalizer {
  Normalizer(std::string_view op, const Array& given, const ReducedAxes& axes,
             std::initializer_list<std::optional<Array>> parameters = {})
      : dtype(result_dtype(op, given, parameters)),
        x(ops::accumulated(given, dtype)),
        reducer(op, given, axes, {.keepdims = true}, dtype) {}

  static DType result_dtype(std::string_view op, const Array& x,
                            std::initializer_list<std::optional<Array>> parameters) {
    for (const std::optional<Array>& parameter : parameters) {
      if (!parameter) continue;
      require(ops::broadcast_together(op, x.shape(), parameter->shape()) == x.shape(),
              "{}: a weight or bias of shape {} does not broadcast to {}; give it the shape of the normalised axes", op,
              parameter->shape(), x.shape());
    }
    return ops::norm_dtype(op, x, parameters);
  }

  Array max() const { return reducer.reduce({math::max_reduction, {x.impl()}}, -HUGE_VAL); }
  Array rounded(const Array& y) const { return y.dtype() == dtype ? y : astype(y, dtype); }
  Array weighted(const Array& y, const std::optional<Array>& weight) const {
    return weight ? y * ops::accumulated(*weight, dtype) : y;
  }

  DType dtype;
  Array x;
  ops::AxisReducer reducer;
};

}  // namespace

Array softmax(const Array& x, const ReducedAxes& axes) {
  const ops::OneCall whole;
  const Normalizer rows("softmax", x, axes);
  const Array e = exp(rows.x - rows.max());
  return whole.finish(rows.rounded(e * reciprocal(rows.reducer.sum(e))));
}

Array log_softmax(const Array& x, const ReducedAxes& axes) {
  const ops::OneCall whole;
  const Normalizer rows("log_softmax", x, axes);
  const Array shifted = rows.x - rows.max();
  return whole.finish(rows.rounded(shifted - log(rows.reducer.sum(exp(shifted)))));
}

Array logsumexp(const Array& x, const ReducedAxes& axes, bool keepdims) {
  const ops::OneCall whole;
  const Normalizer rows("logsumexp", x, axes);
  const Array m = rows.max();
  const Array result = rows.rounded(where(isinf(m), m, m + log(rows.reducer.sum(exp(rows.x - m)))));
  if (keepdims) return whole.finish(result);
  return whole.finish(axes.listed ? squeeze(result, *axes.listed) : reshape(result, {}));
}

Array rms_norm(const Array& x, const std::optional<Array>& weight, const RmsNormOptions& options) {
  const ops::OneCall whole;
  ops::check_eps("rms_norm", options.eps);
  const Normalizer rows("rms_norm", x, options.axes, {weight});
  return whole.finish(
      rows.rounded(rows.weighted(rows.x * rsqrt(rows.reducer.mean(square(rows.x)) + options.eps), weight)));
}

Array layer_norm(const Array& x, const std::optional<Array>& weight, const std::optional<Array>& bias,
                 const LayerNormOptions& options) {
  const ops::OneCall whole;
  ops::check_eps("layer_norm", options.eps);
  const Normalizer rows("layer_norm", x, options.axes, {weight, bias});
  const Array centred = rows.x - rows.reducer.mean(rows.x);
  const Array y = rows.weighted(centred * rsqrt(rows.reducer.mean(square(centred)) + options.eps), weight);
  return whole.finish(rows.rounded(bias ? y + ops::accumulated(*bias, rows.dtype) : y));
}

}  // namespace isobit::nn
