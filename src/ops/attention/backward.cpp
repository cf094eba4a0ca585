#include <cmath>
#include <numbers>

#include "base/platform.h"
#include "bridge/arrays.h"
#include "isobit/creation.h"
#include "ops/array/one_call.h"
#include "ops/attention/visibility.h"
#include "ops/indexing/selection.h"

namespace isobit::nn {
namespace {

namespace own = ops::attention;
constexpr const char* backward_op = "attention_backward";

/// Sums the gradient of a broadcast over what was repeated, and rounds it.
Array gradient_of(const Array& x, const Array& whole) {
  Axes repeated;
  for (int axis = 0; axis < whole.ndim(); ++axis) {
    const int back = whole.ndim() - axis;
    if (whole.dim(axis) != (back <= x.ndim() ? x.dim(-back) : 1)) repeated.push_back(axis);
  }
  return reshape(
      astype(repeated.empty() ? whole : sum(whole, repeated), is_float(x.dtype()) ? x.dtype() : whole.dtype()),
      x.shape());
}

/// What the one-pass formula subtracts from its scores. It errs a little low, and the kernels then cut probabilities
/// off at 1. So a score that outweighs all others has a probability of 1, however coarsely it is rounded.
Array in_base_2(const Array& lse) {
  const Array scaled = lse * std::numbers::log2e;
  return where(lse == -HUGE_VAL, HUGE_VAL, scaled - abs(scaled) * 0x1p-22);
}

/// Sums each row from its first term that is not zero, so that padding cannot move the tree.
Array sum_from_the_first(const Array& terms) {
  const Array places = arange(terms.dim(-1), {int64, terms.device()}) + argmax(terms != 0, -1, {.keepdims = true});
  return sum(bridge::take_in_range(terms, places % terms.dim(-1), -1), -1);
}

/// The keys or the values of a paged cache, as each sequence sees them.
Array gathered(const Array& pages, const Array& table) {
  const Shape by_pages{table.dim(0), table.dim(1), pages.dim(1), pages.dim(2), pages.dim(3)};
  const Array own_pages = moveaxis(reshape(ops::take_checked(pages, ops::flat(table)), by_pages), {1}, {2});
  return own::Inputs::arranged(reshape(own_pages, {table.dim(0), pages.dim(1), -1, pages.dim(3)}), {table.dim(0)});
}

/// Adds each sequence's gradients to its pages, in the order of the table.
Array scattered(const Array& of_slots, const Array& table, const Array& pages) {
  const Array own_pages =
      reshape(moveaxis(of_slots, {1}, {2}), {table.size(), pages.dim(2), pages.dim(1), pages.dim(3)});
  return zeros_like(pages, {of_slots.dtype()}).at({ops::flat(table)}).add(moveaxis(own_pages, {1}, {2}));
}

/// Gives one gradient for each head of keys, from an Op's result that has one for each head of queries.
Array by_key_heads(const own::Inputs& inputs, const graph::Ref& result) {
  const int64_t key_heads = inputs.qkv[1].dim(1);
  if (inputs.heads == key_heads) return inputs.by_heads(result);
  // Summing it as it lies keeps its layout.
  const int axis = inputs.settings.has_heads_together ? 2 : 1;
  Shape groups = result.view.shape;
  groups[axis] /= key_heads;
  groups.insert(groups.begin() + axis, key_heads);
  return inputs.by_heads(sum(reshape(Array(result), groups), axis + 1).impl());
}

}  // namespace

AttentionGradients attention_backward(const Array& gradient, const Array& q, const Array& k, const Array& v,
                                      const Attended& forward, const AttentionOptions& options, bool wants_mask) {
  const platform::DefaultFloatMode float_mode;
  const ops::OneCall whole;
  const own::Inputs inputs(backward_op, q, k, v, options);
  const own::Visibility visibility(inputs);
  const DType dtype = inputs.dtype();
  const DType wide = widened(dtype);
  const auto expect = [&](std::string_view name, const Array& x, const Shape& shape, DType of) {
    ops::check_same_device(backward_op, inputs.device, x.device());
    require(x.shape() == shape, "{}: {} has the shape {}; it must have the forward pass's, {}", backward_op, name,
            x.shape(), shape);
    require<TypeError>(x.dtype() == of, "{}: {} is {}; it must be the forward pass's {}", backward_op, name, x.dtype(),
                       of);
  };
  expect("the gradient", gradient, inputs.shape_with({inputs.queries, v.dim(-1)}), dtype);
  expect("the result", forward.result, gradient.shape(), dtype);
  expect("lse", forward.lse, inputs.shape_with({inputs.queries}), wide);
  require(!wants_mask || (options.mask && is_float(options.mask->dtype())), "{}: only a mask of floats has a gradient",
          backward_op);
  const std::optional<Array> sinks = inputs.sinks();

  AttentionGradients all{zeros_like(q), zeros_like(k), zeros_like(v)};
  if (wants_mask) all.mask = zeros_like(*options.mask);
  if (sinks) all.sinks = zeros_like(*options.sinks);
  if (gradient.size() == 0 || k.size() == 0 || visibility.keys == 0) {
    visibility.checks.require_passed();
    return all;
  }

  const Shape rows{inputs.sequences, inputs.heads, inputs.queries};
  const Shape pairs{rows[0], rows[1], rows[2], visibility.keys};
  const Array incoming = own::Inputs::arranged(gradient, inputs.batch);
  const Array lse = reshape(forward.lse, rows);
  const Array delta =
      sum(astype(incoming, wide) * astype(own::Inputs::arranged(forward.result, inputs.batch), wide), -1);
  const Array has_gradient = max(abs(astype(incoming, wide)), -1) != 0;
  const std::optional<Array>& table = visibility.block_table;
  own::OperandList list;
  const own::Operands<int> operands{.q = list.add(inputs.qkv[0]),
                                    .k = list.add(table ? gathered(inputs.qkv[1], *table) : inputs.qkv[1]),
                                    .v = list.add(table ? gathered(inputs.qkv[2], *table) : inputs.qkv[2]),
                                    .gradient = list.add(incoming),
                                    .mask = list.add(visibility.mask, pairs),
                                    .block_table = -1,
                                    .sinks = -1,
                                    .seeds = list.add(visibility.seeds(), rows),
                                    .lse = list.add(inputs.settings.order != nullptr ? in_base_2(lse) : lse),
                                    .delta = list.add(delta)};
  graph::Op op{backward_op,
               {},
               own::Backward{inputs.settings, operands, list.add(visibility.of_queries(), rows),
                             list.add(visibility.of_keys(has_gradient), {rows[0], rows[1], visibility.keys})}};
  // A gradient that is still to be summed is not rounded yet.
  for (const Array* x : {&q, &k, &v}) {
    const Shape shape = inputs.result_shape(op.results.empty() ? inputs.queries : visibility.keys, x->dim(-1));
    const bool is_final =
        layout::element_count(shape) == x->size() && x->dtype() == dtype && (op.results.empty() || !table);
    op.results.push_back({shape, is_final ? dtype : wide});
  }
  if (wants_mask) op.results.push_back({pairs, wide, list.add(zeros(pairs, {wide, inputs.device}))});
  const std::vector<graph::Ref> results = std::move(list).record(std::move(op), visibility.checks);

  const auto in_batch = [&](const Array& x) {
    Shape shape = inputs.batch;
    shape.insert(shape.end(), x.shape().begin() + 1, x.shape().end());
    return reshape(x, shape);
  };
  const auto of_cache = [&](const Array& x, int which) {
    const Array of_slots = by_key_heads(inputs, results[which]);
    return gradient_of(x, table ? scattered(of_slots, *table, x) : in_batch(of_slots));
  };
  all.q = whole.finish(gradient_of(q, in_batch(inputs.by_heads(results[0]))));
  all.k = whole.finish(of_cache(k, 1));
  all.v = whole.finish(of_cache(v, 2));
  if (wants_mask) all.mask = whole.finish(gradient_of(*options.mask, in_batch(Array(results[3]))));
  if (sinks) {
    const Array shares = where(*sinks == -HUGE_VAL, 0, exp(minimum(*sinks - lse, 0)));
    all.sinks = whole.finish(
        gradient_of(*options.sinks, in_batch(sum_from_the_first(where(has_gradient, shares * -delta, 0)))));
  }
  return all;
}

}  // namespace isobit::nn
