#include "bridge/bags.h"
#include "isobit/manipulation.h"
#include "ops/array/one_call.h"
#include "ops/sequences/kernels.h"
#include "ops/sequences/lengths.h"

namespace isobit {
namespace {

constexpr const char* bag_op = "embedding_bag";

void check_bags(const Array& weight, const Array& indices, const nn::BagOptions& options) {
  require<TypeError>(is_float(weight.dtype()), "{}: the weight is {}; give real floats", bag_op, weight.dtype());
  require(weight.ndim() == 2, "{}: the weight has the shape {}; give it as (rows, width)", bag_op, weight.shape());
  if (options.offsets) {
    require(indices.ndim() == 1 && options.offsets->ndim() == 1,
            "{}: the indices have the shape {} and the offsets {}; give each one axis, or leave the offsets out",
            bag_op, indices.shape(), options.offsets->shape());
  }
  require(indices.ndim() > 0, "{}: indices of shape () have no axis for a bag; reshape them to (1,)", bag_op);
  if (const std::optional<Array>& factors = options.per_sample_weights) {
    require(options.mode == nn::BagMode::sum, "{}: only the mode 'sum' takes per_sample_weights; leave them out",
            bag_op);
    require(factors->shape() == indices.shape(),
            "{}: per_sample_weights has the shape {}; give it that of the indices, {}", bag_op, factors->shape(),
            indices.shape());
    require<TypeError>(factors->dtype() == weight.dtype(), "{}: per_sample_weights is {} and the weight {}; cast one",
                       bag_op, factors->dtype(), weight.dtype());
    ops::check_same_device(bag_op, factors->device(), weight.device());
  }
}

/// The rows and the ends that the kernel reads. They are in range whatever was given, and `checks` fails if that was
/// not.
struct BagPlaces {
  BagPlaces(const Array& weight, const Array& indices, const nn::BagOptions& options)
      : rows(ops::flat(ops::integers_beside(bag_op, "indices", indices, weight))),
        ends(options.offsets ? ops::integers_beside(bag_op, "offsets", *options.offsets, weight) : rows),
        shape(options.offsets ? ends.shape() : Shape(indices.shape().begin(), indices.shape().end() - 1)),
        checks(graph::checks_of(std::array{weight.impl(), rows.impl(), ends.impl()})) {
    if (!options.offsets) {
      ends = arange(1, layout::element_count(shape) + 1, 1, {int64, weight.device()}) * indices.dim(-1);
    } else if (ends.size() > 0) {
      checks.add(ops::check_offsets(bag_op, ends, rows.size()));
      ends = clip(ends, 0, rows.size());
    }
    shape.push_back(weight.dim(1));
    if (rows.size() == 0) return;
    const Array is_outside = (rows < 0) | (rows >= weight.dim(0));
    const Array is_padding = options.padding_index ? rows == *options.padding_index : zeros_like(is_outside);
    checks.add(ops::check_values(bag_op, rows, is_outside & !is_padding, {.axis = 0, .size = weight.dim(0)}));
    rows = where(is_outside | is_padding, -1, rows);
  }

  Array rows;
  Array ends;
  /// That of the result.
  Shape shape;
  graph::Checks checks;
};

}  // namespace

std::vector<Array> bridge::embedding_bag_with_rows(const Array& weight, const Array& indices,
                                                   const nn::BagOptions& options) {
  const ops::OneCall whole;
  check_bags(weight, indices, options);
  BagPlaces bags(weight, indices, options);
  ops::check_shape(bag_op, bags.shape);
  graph::Op reduce{bag_op, {{bags.shape, weight.dtype()}}, ops::ReduceBags{options.mode}};
  if (options.mode == nn::BagMode::max) reduce.results.push_back({bags.shape, int64});

  std::vector<Array> results;
  // An array of no elements carries no checks.
  const bool is_empty = layout::element_count(bags.shape) == 0;
  if (is_empty) bags.checks.require_passed();
  if (is_empty || weight.size() == 0 || indices.size() == 0) {
    for (const graph::Op::Result& each : reduce.results) {
      const Array nothing = full(bags.shape, results.empty() ? 0 : -1, {each.dtype, weight.device()});
      results.push_back(is_empty ? nothing : whole.finish(ops::subject_to(nothing, bags.checks)));
    }
    return results;
  }
  std::vector operands{weight.impl(), graph::packed(bags.rows.impl()), graph::packed(bags.ends.impl())};
  if (options.per_sample_weights) {
    operands.push_back(graph::packed(astype(*options.per_sample_weights, widened(weight.dtype())).impl()));
    bags.checks.add(operands.back().node->checks);
  }
  for (const graph::Ref& result : graph::record(std::move(reduce), operands, weight.device().impl(), bags.checks))
    results.push_back(whole.finish(Array(result)));
  return results;
}

Array nn::embedding_bag(const Array& weight, const Array& indices, const BagOptions& options) {
  return bridge::embedding_bag_with_rows(weight, indices, options)[0];
}

}  // namespace isobit
