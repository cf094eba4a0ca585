#include "isobit/linalg_error.h"
#include "lang/small/elements.h"

namespace isobit::lang {
namespace {

/// The elements of two operands in the dtype that their products are computed in, and the dtype of the results.
struct Factors {
  Factors(const SmallArray& a, const SmallArray& b) : left(a.elements()), right(b.elements()) {
    const Value model = settled(promoted_elements({left[0], right[0]})[0]);
    dtype = model.dtype();
    for (std::vector<Value>* side : {&left, &right}) {
      for (Value& x : *side) x = in_dtype(cast_like(x, model), widened(dtype));
    }
  }

  std::vector<Value> left;
  std::vector<Value> right;
  DType dtype;
};

using FactorPairs = std::vector<std::pair<Value, Value>>;

/// The `tree` ordering of a matrix product.
Value sum_of_real_products(const FactorPairs& pairs) {
  constexpr int run = 256;
  std::vector<Value> runs;
  for (int k = 0; k < length(pairs); ++k) {
    const auto& [a, b] = pairs[k];
    // A chain starts from +0. That changes only the sign of a zero, as the +0 at the end does anyway.
    if (k % run == 0) {
      runs.push_back(a * b);
    } else {
      runs.back() = is_float(a.dtype()) ? fma(a, b, runs.back()) : runs.back() + a * b;
    }
  }
  return is_float(runs[0].dtype()) ? sum_as_tree(runs) : fold_as_tree(runs, std::plus());
}

Value sum_of_products(const FactorPairs& pairs) {
  if (!is_complex(pairs[0].first.dtype())) return sum_of_real_products(pairs);
  const auto of_parts = [&](std::string_view left, std::string_view right) {
    FactorPairs parts;
    for (const auto& [a, b] : pairs) parts.emplace_back(lang::apply(left, {a}), lang::apply(right, {b}));
    return sum_of_real_products(parts);
  };
  const std::array sums{of_parts("real", "real"), of_parts("imag", "imag"), of_parts("real", "imag"),
                        of_parts("imag", "real")};
  return from_real_and_imag(sums[0] - sums[1], sums[2] + sums[3]);
}

void require_vectors(std::string_view op, const SmallArray& a, const SmallArray& b) {
  require(a.ndim() == 1 && b.ndim() == 1, "{}: in a kernel, it takes two vectors, not the shapes {} and {}", op,
          a.shape(), b.shape());
}

}  // namespace

SmallArray matmul(const SmallArray& a, const SmallArray& b) {
  require(a.ndim() >= 1 && a.ndim() <= 2 && b.ndim() >= 1 && b.ndim() <= 2,
          "matmul: in a kernel, it takes vectors and matrices, not the shapes {} and {}", a.shape(), b.shape());
  const int64_t depth = b.shape()[0];
  require(a.shape().back() == depth, "matmul: the shapes {} and {} differ along the axis that is summed", a.shape(),
          b.shape());
  Shape shape(a.shape().begin(), a.shape().end() - 1);
  shape.insert(shape.end(), b.shape().begin() + 1, b.shape().end());
  require_small("matmul", shape);
  const Factors factors(a, b);
  const int64_t columns = length(factors.right) / depth;
  std::vector<Value> results;
  for (int64_t number = 0; number < layout::element_count(shape); ++number) {
    FactorPairs pairs;
    for (int64_t k = 0; k < depth; ++k)
      pairs.emplace_back(factors.left[number / columns * depth + k], factors.right[k * columns + number % columns]);
    results.push_back(in_dtype(sum_of_products(pairs), factors.dtype));
  }
  return {shape, std::move(results)};
}

Value vecdot(const SmallArray& a, const SmallArray& b) {
  require_vectors("vecdot", a, b);
  require(a.shape() == b.shape(), "vecdot: the vectors have {} and {} elements", a.shape()[0], b.shape()[0]);
  return matmul(is_complex(a.dtype()) ? conj(a) : a, b).item();
}

SmallArray outer(const SmallArray& a, const SmallArray& b) {
  require_vectors("outer", a, b);
  return SmallArray(Shape{a.shape()[0], 1}, a.elements()) * b;
}

SmallArray cross(const SmallArray& a, const SmallArray& b) {
  require_vectors("cross", a, b);
  require(a.shape()[0] == 3 && b.shape()[0] == 3,
          "cross: takes vectors of 3 elements, not of {} and {}; in a plane, use a[0] * b[1] - a[1] * b[0]",
          a.shape()[0], b.shape()[0]);
  const Factors factors(a, b);
  require<TypeError>(factors.dtype != bool_, "cross: does not take bool; convert the vectors to integers first");
  const auto minor_of = [&](int i, int j) {
    const Value first = factors.left[i] * factors.right[j];
    return in_dtype(first - factors.left[j] * factors.right[i], factors.dtype);
  };
  return {minor_of(1, 2), minor_of(2, 0), minor_of(0, 1)};
}

Value trace(const SmallArray& x) {
  require<linalg::LinAlgError>(x.ndim() == 2, "trace: in a kernel, it takes one matrix, not the shape {}", x.shape());
  return sum(diagonal(x));
}

}  // namespace isobit::lang
