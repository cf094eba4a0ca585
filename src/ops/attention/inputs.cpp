#include "ops/attention/inputs.h"

#include <cmath>

#include "isobit/creation.h"
#include "ops/indexing/selection.h"

namespace isobit::ops::attention {
namespace {

int64_t heads_of(const Array& x) { return x.ndim() > 2 ? x.dim(-3) : 1; }
Shape batch_of(const Array& x) { return {x.shape().begin(), x.shape().end() - std::min(x.ndim(), 3)}; }

Shape followed_by(Shape first, const Shape& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

void check_shapes(const char* op, const Array& q, const Array& k, const Array& v, bool is_paged) {
  const auto expect = [&](bool holds, std::string_view rule) {
    require(holds, "{}: the shapes {}, {} and {} do not fit: {}; each is (..., heads, positions, size)", op, q.shape(),
            k.shape(), v.shape(), rule);
  };
  expect(std::min({q.ndim(), k.ndim(), v.ndim()}) >= 2, "one has fewer than two axes");
  expect(q.dim(-1) == k.dim(-1), "queries and keys differ in size");
  expect(k.dim(-2) == v.dim(-2) && heads_of(k) == heads_of(v), "keys and values differ in heads or positions");
  expect(heads_of(q) == 0 || (heads_of(k) > 0 && heads_of(q) % heads_of(k) == 0),
         "the query heads are no multiple of the key heads");
  expect(q.dim(-1) > 0 && std::max(q.dim(-1), v.dim(-1)) <= most_head_size,
         "a size is outside the limits of 1 and 1024");
  expect(std::max(q.dim(-2), k.dim(-2)) < most_length, "the positions reach the limit of 2^30");
  require(
      !is_paged || (k.ndim() == 4 && v.ndim() == 4 && k.dim(0) == v.dim(0) && k.dim(2) > 0),
      "{}: with a block table, the keys and the values are (pages, heads, slots of a page, size), and not {} and {}",
      op, k.shape(), v.shape());
}

void check_options(const char* op, const nn::AttentionOptions& options) {
  require(options.causal || options.window || !options.query_start,
          "{}: query_start places a causal mask or a window; add causal, or leave it out", op);
  require(options.window.value_or(1) >= 1, "{}: the window is {}; give 1 or more, as it counts the query's own key", op,
          options.window.value_or(1));
  const double softcap = options.softcap.value_or(1);
  require(softcap > 0 && softcap <= 1e38, "{}: softcap is {}; give a number above 0 and up to 1e38, or leave it out",
          op, softcap);
  require(options.dropout >= 0 && options.dropout <= 1, "{}: dropout is {}; give a probability from 0 to 1", op,
          options.dropout);
  require(options.dropout == 0 || options.dropout_key, "{}: dropout needs a dropout_key; make one with random.key", op);
  require(!options.block_table || options.block_table->ndim() > 0,
          "{}: the block table has no axis; give a row of pages for each sequence", op);
  require(options.offsets || !options.key_offsets, "{}: key_offsets needs offsets, for the queries", op);
  require(!options.block_table || !options.key_offsets,
          "{}: a block table already says which keys each sequence has; leave key_offsets out", op);
}

}  // namespace

Inputs::Inputs(const char* of_op, const Array& given_q, const Array& given_k, const Array& given_v,
               const nn::AttentionOptions& of_options)
    : op(of_op), options(of_options), device(given_q.device()), qkv(promoted(op, {given_q, given_k, given_v})) {
  const bool is_paged = options.block_table.has_value();
  require<TypeError>(is_float(dtype()), "{}: takes real floats, not {}; cast with astype", op, dtype());
  check_shapes(op, given_q, given_k, given_v, is_paged);
  check_options(op, options);
  slots = given_k.dim(-2) * (is_paged ? std::min(options.block_table->dim(-1), most_length) : 1);
  settings = {.order = mma::checked_order(op, options.ordering, dtype()),
              .scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(given_q.dim(-1)))),
              .softcap = options.softcap.value_or(0),
              .dropout = options.dropout,
              .most_keys = std::max<int64_t>(slots, 1),
              .is_packed = options.offsets.has_value(),
              .has_heads_together = given_q.ndim() > 2 && given_q.strides().end()[-3] < given_q.strides().end()[-2]};
  batch = batch_of(given_q);
  if (!is_paged) batch = broadcast_together(op, broadcast_together(op, batch, batch_of(given_k)), batch_of(given_v));
  sequences = layout::element_count(batch);
  heads = heads_of(given_q);
  queries = given_q.dim(-2);
  is_headless = given_q.ndim() == 2 && (is_paged || std::max(given_k.ndim(), given_v.ndim()) == 2);
  check_shape(op, shape_with({queries, given_v.dim(-1)}));
  for (int which = 0; which < length(qkv); ++which)
    qkv[which] = arranged(qkv[which], which > 0 && is_paged ? batch_of(given_k) : batch);
}

Shape Inputs::shape_with(const Shape& last) const {
  return is_headless ? last : followed_by(followed_by(batch, {heads}), last);
}

Shape Inputs::result_shape(int64_t positions, int64_t size) const {
  return settings.has_heads_together ? Shape{sequences, positions, heads, size}
                                     : Shape{sequences, heads, positions, size};
}

Array Inputs::by_heads(const graph::Ref& result) const {
  graph::Ref own = result;
  if (settings.has_heads_together) {
    std::swap(own.view.shape[1], own.view.shape[2]);
    std::swap(own.view.strides[1], own.view.strides[2]);
  }
  return Array(std::move(own));
}

Array Inputs::flattened(std::string_view name, const Array& x, const Shape& rest, std::string_view advice) const {
  const Shape whole = followed_by(batch, rest);
  require(layout::broadcast_shapes(x.shape(), whole) == whole,
          "{}: {} has the shape {}, which does not broadcast to {}; {}", op, name, x.shape(), whole, advice);
  const Array here = brought_to(op, x, device);
  layout::View view = layout::broadcast(here.impl().view, whole);
  const auto is_repeated = [&](int axis) {
    return view.shape[axis] == 1 || (view.shape[axis] > 1 && view.strides[axis] == 0);
  };
  bool is_shared = true;
  for (int axis = 0; axis < length(batch); ++axis) is_shared &= is_repeated(axis);
  Shape flat{is_shared ? 1 : sequences};
  for (int axis = is_shared ? 0 : length(batch); axis < length(whole); ++axis) {
    if (is_repeated(axis)) view.shape[axis] = 1;
    if (axis >= length(batch)) flat.push_back(view.shape[axis]);
  }
  return reshape(with_view(here, std::move(view)), flat);
}

Array Inputs::integers(std::string_view name, const Array& x, const Shape& rest, std::string_view advice) const {
  require<TypeError>(is_integer(x.dtype()), "{}: {} is {}; give integers", op, name, x.dtype());
  return astype(flattened(name, x.dtype() == uint64 ? minimum(x, highest_bits(int64)) : x, rest, advice), int64);
}

Array Inputs::arranged(const Array& x, const Shape& batch) {
  if (x.strides().back() != 1 && x.dim(-1) > 1 && x.size() > 0)
    return arranged(Array(graph::row_major_copy(x.impl())), batch);
  if (x.ndim() == 4 && batch == Shape{x.dim(0)}) return x;
  const Shape last{heads_of(x), x.dim(-2), x.dim(-1)};
  return reshape(broadcast_to(x, followed_by(batch, last)), followed_by({layout::element_count(batch)}, last));
}

std::optional<Array> Inputs::mask(int64_t keys) const {
  if (!options.mask) return std::nullopt;
  const DType own = options.mask->dtype();
  require<TypeError>(own == bool_ || is_half(own) || own == float32 || own == float64,
                     "{}: the mask is {}; give bool, which is true where a key is seen, or floats to add to the scores",
                     op, own);
  return flattened("the mask", *options.mask, {heads, queries, keys}, "its axes are (..., heads, queries, keys)");
}

std::optional<Array> Inputs::sinks() const {
  if (!options.sinks) return std::nullopt;
  require<TypeError>(is_float(options.sinks->dtype()), "{}: the sinks are {}; give real floats", op,
                     options.sinks->dtype());
  return astype(expand_dims(flattened("sinks", *options.sinks, {heads}, "give one for each query head"), {-1}),
                widened(dtype()));
}

int OperandList::add(const Array& x, const Shape& shape) {
  operands_.push_back({x.impl().node, layout::broadcast(x.impl().view, shape)});
  return length(operands_) - 1;
}

int OperandList::add(const Array& x) {
  operands_.push_back(x.impl());
  return length(operands_) - 1;
}

Spans<Bound> OperandList::add(const Spans<KeyPosition>& spans, const Shape& shape) {
  return spans.converted([&](const KeyPosition& given) {
    const auto* number = std::get_if<int64_t>(&given);
    return number != nullptr ? Bound{.number = *number} : Bound{.operand = add(std::get<Array>(given), shape)};
  });
}

std::vector<graph::Ref> OperandList::record(graph::Op op, const graph::Checks& further) && {
  graph::Checks checks = graph::checks_of(operands_);
  checks.add(further);
  runtime::Device& device = operands_[0].node->device;
  return graph::record(std::move(op), std::move(operands_), device, std::move(checks));
}

}  // namespace isobit::ops::attention
