#include "math/distributions.h"

#include <algorithm>
#include <cmath>

#include "base/platform.h"
#include "isobit/elementwise.h"
#include "isobit/reduction.h"
#include "ops/arguments.h"
#include "ops/random/generate.h"

namespace isobit::random {
namespace {

using Parameters = std::initializer_list<Operand>;

/// The float dtype that the parameters promote to.
DType dtype_of_parameters(const char* op, Parameters parameters) {
  std::vector<DType> dtypes;
  std::vector<Scalar> numbers;
  for (const Operand& parameter : parameters) {
    if (const auto* array = std::get_if<Array>(&parameter)) {
      dtypes.push_back(array->dtype());
    } else {
      numbers.push_back(std::get<Scalar>(parameter));
    }
  }
  const DType common = math::common_dtype(op, dtypes, numbers);
  require<TypeError>(!is_complex(common), "{}: a parameter is real, not {}; take real or abs first", op, common);
  return is_float(common) ? common : default_dtype();
}

/// A draw whose parameters have been checked, and have settled what it left open.
class ParametricDraw {
 public:
  /// It computes in `dtype`, or in float32 for a 16-bit one.
  ParametricDraw(const char* op, const Array& keys, Parameters given, const std::optional<Shape>& shape,
                 const Draw& draw, DType dtype)
      : name_(op), keys_(keys), draw_(draw), dtype_(dtype) {
    require<TypeError>(is_float(dtype), "{}: does not give {}; ask for a real float dtype", op, dtype);
    const auto* first = std::ranges::find_if(given, [](const Operand& x) { return std::holds_alternative<Array>(x); });
    if (!draw_.device) draw_.device = first != given.end() ? std::get<Array>(*first).device() : keys.device();
    ops::check_dtype(op, dtype, draw_.device->impl());
    Shape common;
    for (const Operand& parameter : given) {
      parameters_.push_back(prepared(op, parameter));
      common = ops::broadcast_together(op, common, parameters_.back().shape());
    }
    shape_ = shape.value_or(Shape(common.begin() + std::min<int64_t>(keys.ndim(), length(common)), common.end()));
  }

  const Array& parameter(int number) const { return parameters_[number]; }

  Array of(const math::ElementwiseOp& op, int number) const {
    return generate(op, keys_, shape_, draw_, widened(dtype_), parameters_[number], name_);
  }

  /// Rounds to the dtype, but not to 0, since these values go into logarithms and divisions.
  Array positive(const Array& x) const {
    const int least = dtype_ == float16 ? -24 : 1 - exponent_bias(dtype_);
    return astype(maximum(x, std::ldexp(1.0, least)), dtype_);
  }

  /// Does the same, and keeps below 1 too.
  Array share(const Array& x) const { return positive(minimum(x, decode_float(encode_float(1, dtype_) - 1, dtype_))); }

 private:
  Array prepared(const char* op, const Operand& parameter) const {
    const DType wide = widened(dtype_);
    if (const auto* array = std::get_if<Array>(&parameter)) return astype(array->to_device(*draw_.device), wide);
    const platform::DefaultFloatMode float_mode;
    const double number = decode_float(encode(op, std::get<Scalar>(parameter), float64), float64);
    require(number >= 0, "{}: a parameter is {}; it must be 0 or more", op, number);
    const uint64_t word = encode_float(number, wide);
    require<OverflowError>(std::isinf(number) || word != infinity_bits(wide),
                           "{}: the parameter {} does not fit {}; pass a float64 array", op, number, wide);
    return Array(graph::constant({}, wide, {word}, draw_.device->impl()));
  }

  const char* name_;
  Array keys_;
  Draw draw_;
  DType dtype_;
  Shape shape_;
  std::vector<Array> parameters_;
};

Array decayed(const Array& body, const Array& decay) { return body * exp(decay * -math::decay_unit); }

}  // namespace

Array gamma(const Array& key, const Operand& concentration, const std::optional<Shape>& shape, const Draw& draw) {
  const DType dtype = draw.dtype.value_or(dtype_of_parameters("gamma", {concentration}));
  const ParametricDraw own("gamma", key, {concentration}, shape, draw, dtype);
  const Array body = own.of(math::gamma_ops.body, 0);
  return own.positive(decayed(body, own.of(math::gamma_ops.decay, 0)));
}

Array beta(const Array& key, const Operand& a, const Operand& b, const std::optional<Shape>& shape, const Draw& draw) {
  const ParametricDraw own("beta", key, {a, b}, shape, draw, draw.dtype.value_or(dtype_of_parameters("beta", {a, b})));
  // The halves cannot overflow in their sum. Only the lesser value decays, so they cannot both underflow.
  const Array first = 0.5 * own.of(math::gamma_ops.body, 0);
  const Array second = 0.5 * own.of(math::second_gamma_ops.body, 1);
  const Array gap = own.of(math::gamma_ops.decay, 0) - own.of(math::second_gamma_ops.decay, 1);
  const Array x = decayed(first, maximum(gap, 0));
  const Array y = decayed(second, maximum(-gap, 0));
  // The lesser share is the more accurate, and 1 less it rounds once.
  const Array lesser = minimum(x, y) / (x + y);
  return own.share(where(x <= y, lesser, 1 - lesser));
}

Array dirichlet(const Array& key, const Array& concentration, const std::optional<Shape>& shape, const Draw& draw) {
  const Shape& classes = concentration.shape();
  require(!classes.empty() && classes.back() > 0 && (shape ? !shape->empty() : key.ndim() < concentration.ndim()),
          "dirichlet: concentrations of shape {} and keys of shape {} leave no last axis of classes; add one", classes,
          key.shape());
  const DType dtype = draw.dtype.value_or(dtype_of_parameters("dirichlet", {concentration}));
  const ParametricDraw own("dirichlet", key, {concentration}, shape, draw, dtype);
  const Array body = own.of(math::gamma_ops.body, 0);
  if (body.size() == 0) return astype(body, dtype);
  const Array decay = own.of(math::gamma_ops.decay, 0);
  const Array values = decayed(body, decay - min(decay, -1, {.keepdims = true}));
  const Array scaled = values / max(values, -1, {.keepdims = true});
  return own.share(scaled / sum(scaled, -1, {.keepdims = true}));
}

Array poisson(const Array& key, const Operand& rate, const std::optional<Shape>& shape, const Draw& draw) {
  const DType dtype = draw.dtype.value_or(int64);
  require<TypeError>(is_float(dtype) || (is_integer(dtype) && !is_unsigned(dtype)),
                     "poisson: does not give {}; ask for a signed integer or a real float dtype", dtype);
  const ParametricDraw own("poisson", key, {rate}, shape, draw, dtype_of_parameters("poisson", {rate}));
  const Array excess = own.of(math::poisson_excess_op, 0);
  const Array whole = floor(own.parameter(0));
  ops::check_dtype("poisson", dtype, excess.device().impl());
  if (dtype == float64) return astype(whole, dtype) + astype(excess, dtype);
  const Array rounded = whole + excess;
  if (is_float(dtype)) return astype(rounded, dtype);
  // The cast from a float saturates, where the exact sum would wrap.
  const Array exact = astype(astype(whole, int64) + astype(excess, int64), dtype);
  return where(rounded < std::ldexp(1.0, bit_width(dtype) - 1), exact,
               astype(where(isnan(rounded), -1, rounded), dtype));
}

}  // namespace isobit::random
