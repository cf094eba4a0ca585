#include <numbers>

#include "math/complex/functions.h"
#include "math/floats.h"
#include "ops/linalg/triangular/elements.h"
#include "ops/linalg/triangular/plans.h"

namespace isobit::ops::triangular {
namespace {

/// A number near 1 times a power of two, so that no product overflows or underflows before the last.
class ScaledProduct {
 public:
  ScaledProduct(KernelBuilder& builder, DType dtype)
      : near_one_({builder.constant({part_dtype(dtype)}, 1),
                   is_complex(dtype) ? builder.constant({part_dtype(dtype)}, 0) : Value()}),
        exponent_(builder.integer(0)) {}

  void multiply(const Number& factor) const {
    const Number a = near_one_.get();
    const Number b = take_exponent(factor);
    near_one_.set(take_exponent(a.is_complex() ? math::complex::multiply(a, b) : Number{a.real * b.real}));
  }

  Number value() const {
    const Number x = near_one_.get();
    const Value exponent = bounded_exponent(2 * (exponent_bias(x.real.dtype()) - 1));
    return math::per_part([&](Value part) { return math::scale(part, exponent) + 0; }, x);
  }

  Number sign() const {
    const Value size = magnitude();
    return math::per_part([&](Value part) { return select(size == 0, 0, part / size); }, near_one_.get());
  }

  /// A moderate exponent stays inside the logarithm, which is then accurate near 1 too.
  Value logarithm() const {
    const Value size = magnitude();
    const Value inside = bounded_exponent(64);
    const Value outside = convert(exponent_.get() - convert(inside, int64), size.dtype());
    return fma(outside, std::numbers::ln2, math::log(size * math::power_of_two(inside, size.dtype())));
  }

 private:
  Number take_exponent(const Number& x) const {
    const Value exponent = math::common_exponent(x.real, x.is_complex() ? x.imag : x.real);
    exponent_.set(exponent_.get() + convert(exponent, int64));
    return scaled(x, math::power_of_two(-exponent, x.real.dtype()));
  }
  Value bounded_exponent(int bound) const {
    return convert(min(max(exponent_.get(), -bound), bound), signed_of_size(itemsize(near_one_.get().real.dtype())));
  }
  Value magnitude() const {
    const Number x = near_one_.get();
    return x.is_complex() ? math::complex::abs(x).real : abs(x.real);
  }

  NumberVariable near_one_;
  ir::Variable exponent_;
};

struct Determinants {
  static constexpr int cpu_chunk = 256;
  Stack lu;
  Stack pivots;
  int values;
  int logarithms;
  Argument count;
  Argument side;

  void build(KernelBuilder& builder) const {
    builder.for_each_item(builder.argument(count), cpu_chunk, [&](Value number) {
      const Matrix factors = Matrix::in_stack(builder, lu, number);
      const Matrix rows = Matrix::in_stack(builder, pivots, number);
      const ScaledProduct product(builder, lu.dtype);
      builder.for_range(0, builder.argument(side), 1, [&](Value k) {
        const Value stays = convert(rows.load(0, k).real, int64) == k;
        product.multiply(math::per_part([&](Value part) { return select(stays, part, -part); }, factors.load(k, k)));
      });
      block::store_number(builder, {values, number}, logarithms >= 0 ? product.sign() : product.value());
      if (logarithms >= 0) builder.store({logarithms, number}, product.logarithm());
    });
  }
};

}  // namespace

void plan_determinants(Plan& plan, const Tensor& lu, const Tensor& pivots, const Tensor& values,
                       const Tensor& logarithms) {
  const int64_t count = values.size();
  LaunchBuilder launch(plan, "determinant", groups_for(count, Determinants::cpu_chunk, plan.target), pivots.size());
  launch.finish(Determinants{.lu = read_stack(launch, lu),
                             .pivots = read_stack(launch, pivots),
                             .values = launch.write(values),
                             .logarithms = launch.write(logarithms),
                             .count = launch.pass(count),
                             .side = launch.pass(lu.view.shape[1])});
}

}  // namespace isobit::ops::triangular
