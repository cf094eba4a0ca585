#include "base/platform.h"
#include "isobit/creation.h"
#include "ops/array/one_call.h"
#include "ops/attention/visibility.h"

namespace isobit::nn {
namespace {

/// Gives the result, and then the log-sum-exp if that is wanted.
std::vector<Array> attend(const Array& q, const Array& k, const Array& v, const AttentionOptions& options,
                          bool wants_lse) {
  namespace own = ops::attention;
  const platform::DefaultFloatMode float_mode;
  const ops::OneCall whole;
  const own::Inputs inputs("attention", q, k, v, options);
  const own::Visibility visibility(inputs);
  const Shape rows{inputs.sequences, inputs.heads, inputs.queries};

  // A kernel needs something to read, so a slot that no query sees stands in for none, and one element for no value.
  const auto not_empty = [&](const Array& x) {
    if (x.size() > 0 && visibility.keys > 0) return x;
    Shape shape = x.shape();
    shape[0] = visibility.block_table ? shape[0] : inputs.sequences;
    for (int64_t& size : shape) size = std::max<int64_t>(size, 1);
    return Array(graph::row_major_copy(zeros(shape, {x.dtype(), x.device()}).impl()));
  };
  own::OperandList list;
  const Array values = not_empty(inputs.qkv[2]);
  const own::Operands<int> operands{.q = list.add(inputs.qkv[0]),
                                    .k = list.add(not_empty(inputs.qkv[1])),
                                    .v = list.add(values),
                                    .gradient = -1,
                                    .mask = list.add(visibility.mask, {rows[0], rows[1], rows[2], visibility.keys}),
                                    .block_table = visibility.block_table ? list.add(*visibility.block_table) : -1,
                                    .sinks = list.add(inputs.sinks(), rows),
                                    .seeds = list.add(visibility.seeds(), rows),
                                    .lse = -1,
                                    .delta = -1};
  own::Spans<KeyPosition> spans = visibility.of_queries();
  if (visibility.keys == 0) spans.stop = 0;
  graph::Op op{"attention",
               {{inputs.result_shape(inputs.queries, values.dim(-1)), inputs.dtype()}},
               own::Forward{inputs.settings, operands, list.add(spans, rows)}};
  if (wants_lse) op.results.push_back({rows, widened(inputs.dtype())});
  const std::vector<graph::Ref> results = std::move(list).record(std::move(op), visibility.checks);

  const Shape shape = inputs.shape_with({inputs.queries, v.dim(-1)});
  std::vector all{whole.finish(v.dim(-1) > 0 ? reshape(inputs.by_heads(results[0]), shape)
                                             : zeros(shape, {inputs.dtype(), inputs.device}))};
  if (wants_lse) all.push_back(whole.finish(reshape(Array(results[1]), inputs.shape_with({inputs.queries}))));
  return all;
}

}  // namespace

Array attention(const Array& q, const Array& k, const Array& v, const AttentionOptions& options) {
  return attend(q, k, v, options, false)[0];
}

Attended attention_with_lse(const Array& q, const Array& k, const Array& v, const AttentionOptions& options) {
  const std::vector<Array> all = attend(q, k, v, options, true);
  return {all[0], all[1]};
}

}  // namespace isobit::nn
