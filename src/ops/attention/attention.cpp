#include <cmath>

#include "base/platform.h"
#include "graph/op.h"
#include "isobit/creation.h"
#include "isobit/nn.h"
#include "mma/orders.h"
#include "ops/arguments.h"
#include "ops/attention/kernel.h"
#include "ops/indexing/selection.h"

namespace isobit::nn {
namespace {

using graph::Ref;
using ops::Attention;

int64_t heads_of(const Array& x) { return x.ndim() > 2 ? x.dim(-3) : 1; }
Shape batch_of(const Array& x) { return {x.shape().begin(), x.shape().end() - std::min(x.ndim(), 3)}; }

void check_shapes(const Array& q, const Array& k, const Array& v) {
  const auto expect = [&](bool holds, std::string_view rule) {
    require(holds, "attention: the shapes {}, {} and {} do not fit: {}; each is (..., heads, positions, size)",
            q.shape(), k.shape(), v.shape(), rule);
  };
  expect(std::min({q.ndim(), k.ndim(), v.ndim()}) >= 2, "one has fewer than two axes");
  expect(q.dim(-1) == k.dim(-1), "queries and keys differ in size");
  expect(k.dim(-2) == v.dim(-2) && heads_of(k) == heads_of(v), "keys and values differ in heads or positions");
  expect(heads_of(q) == 0 || (heads_of(k) > 0 && heads_of(q) % heads_of(k) == 0),
         "the query heads are no multiple of the key heads");
  expect(q.dim(-1) > 0 && std::max(q.dim(-1), v.dim(-1)) <= ops::most_head_size,
         "a size is outside the limits of 1 and 1024");
  expect(std::max(q.dim(-2), k.dim(-2)) < ops::most_attention_length, "the positions reach the limit of 2^30");
}

/// Arranges `x` as (sequences, heads, positions, size), contiguous along the last axis.
Ref arranged(const Array& x, Shape batch) {
  const Shape flat{layout::element_count(batch), heads_of(x), x.dim(-2), x.dim(-1)};
  batch.insert(batch.end(), flat.begin() + 1, flat.end());
  const bool is_contiguous = x.strides().back() == 1 || x.dim(-1) == 1;
  return reshape(broadcast_to(is_contiguous ? x : Array(graph::row_major_copy(x.impl())), batch), flat).impl();
}

/// Checks a bound, and gives its int64 operand. That has no node if the bound is a number.
Ref bound_array(std::string_view name, const std::optional<KeyPosition>& given, const Shape& batch, const Array& keys) {
  if (!given) return {};
  if (const auto* number = std::get_if<int64_t>(&*given)) {
    require(name == "query_start" || (*number >= 0 && *number <= keys.dim(-2)),
            "attention: {} is {}, and there are {} keys; give a position from 0 to that", name, *number, keys.dim(-2));
    return {};
  }
  const auto& array = std::get<Array>(*given);
  require<TypeError>(is_integer(array.dtype()), "attention: {} is a position, and not {}; give integers", name,
                     array.dtype());
  require(layout::broadcast_shapes(array.shape(), batch) == batch,
          "attention: {} has the shape {}, and the sequences {}; give one position, or one for each sequence", name,
          array.shape(), batch);
  const Array in_range = array.dtype() == uint64 ? minimum(array, keys.dim(-2)) : array;
  const Array positions = astype(ops::brought_to("attention", in_range, keys.device()), int64);
  return reshape(broadcast_to(positions, batch), {layout::element_count(batch)}).impl();
}

}  // namespace

Array attention(const Array& q, const Array& k, const Array& v, const AttentionOptions& options) {
  const platform::DefaultFloatMode float_mode;
  const std::vector<Array> given = ops::promoted("attention", {q, k, v});
  const DType dtype = given[0].dtype();
  require<TypeError>(is_float(dtype), "attention: takes real floats, not {}; cast with astype", dtype);
  check_shapes(q, k, v);
  require(options.causal || !options.query_start,
          "attention: query_start places a causal mask; add causal, or leave it out");
  Attention attention{.order = mma::checked_order("attention", options.ordering, dtype),
                      .scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q.dim(-1))))};
  const Shape batch =
      ops::broadcast_together("attention", ops::broadcast_together("attention", batch_of(q), batch_of(k)), batch_of(v));
  std::vector<Ref> operands{arranged(given[0], batch), arranged(given[1], batch), arranged(given[2], batch)};
  const auto bound = [&](std::string_view name, const std::optional<KeyPosition>& position, int64_t usual) {
    Ref array = bound_array(name, position, batch, k);
    if (array.node == nullptr) return Attention::Bound{.number = position ? std::get<int64_t>(*position) : usual};
    operands.push_back(std::move(array));
    return Attention::Bound{.operand = length(operands) - 1};
  };
  attention.key_start = bound("key_start", options.key_start, 0);
  attention.key_stop = bound("key_stop", options.key_stop, k.dim(-2));
  attention.query_start = bound("query_start", options.query_start, k.dim(-2) - (options.causal ? q.dim(-2) : 0));

  // The heads of a position lie together, as the layer after attention wants them.
  Shape shape = batch;
  for (const int64_t size : {q.dim(-2), heads_of(q), v.dim(-1)}) shape.push_back(size);
  ops::check_shape("attention", shape);
  const Array result = k.dim(-2) == 0
                           ? zeros(shape, {dtype, q.device()})
                           : Array(graph::record_one({"attention", {{shape, dtype}}, attention}, std::move(operands)));
  if (std::max({q.ndim(), k.ndim(), v.ndim()}) == 2) return squeeze(result, {-2});
  layout::View view = result.impl().view;
  std::swap(view.shape.end()[-3], view.shape.end()[-2]);
  std::swap(view.strides.end()[-3], view.strides.end()[-2]);
  return ops::with_view(result, std::move(view));
}

}  // namespace isobit::nn
