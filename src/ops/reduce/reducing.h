#pragma once

#include "isobit/reduction.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"

// What reductions, scans and row ops share.
namespace isobit::ops {

/// A reduction with its leaves. The fields have one shape.
struct Leaves {
  const math::Reduction& reduction;
  std::vector<graph::Ref> fields;
};

/// The checked axes of one call, and the reductions over them. Each takes and gives an accumulator's dtype.
class AxisReducer {
 public:
  /// `elements` is the dtype that `x` counts as, before any widening.
  AxisReducer(std::string_view op, const Array& x, const ReducedAxes& axes, const ReduceOptions& options,
              DType elements);

  /// How many elements are reduced into each result.
  int64_t count() const { return count_; }
  /// Gives results with the reduced axes kept, which broadcast against the elements.
  AxisReducer keeping_axes() const;

  Array sum(const Array& x) const;
  Array mean(const Array& x) const;
  /// Refuses an empty axis.
  Array extreme(const math::Reduction& reduction, const Array& x) const;
  Array position_of_extreme(const math::Reduction& reduction, const Array& x) const;
  /// Gives `if_empty` for an empty axis.
  Array reduce(Leaves leaves, Scalar if_empty) const;

 private:
  Shape result_shape() const;
  Array run(Leaves leaves, DType dtype) const;
  void require_elements() const;

  std::string_view op_;
  Shape shape_;
  std::uint32_t axes_;
  int64_t count_ = 1;
  bool keepdims_;
  Ordering ordering_;
  DType elements_;
};

/// The last step of a mean.
Array divided(const Array& total, int64_t count);
/// The dtype of a mean, or of another result that is a float or complex.
DType inexact_dtype(std::string_view op, const Array& x, std::optional<DType> asked);
/// The dtype of a sum or a product.
DType total_dtype(std::string_view op, const Array& x, std::optional<DType> asked);
/// `x` as `dtype`, and then as the dtype that it accumulates in.
Array accumulated(const Array& x, DType dtype);

}  // namespace isobit::ops
