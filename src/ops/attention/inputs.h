#pragma once

#include "isobit/nn.h"
#include "ops/arguments.h"
#include "ops/attention/problem.h"

namespace isobit::ops::attention {

using nn::KeyPosition;

/// The arguments of one call, checked, with all the axes before the heads made into one of sequences.
struct Inputs {
  /// `of_op` is a literal.
  Inputs(const char* of_op, const Array& given_q, const Array& given_k, const Array& given_v,
         const nn::AttentionOptions& of_options);

  const char* op;
  const nn::AttentionOptions& options;
  Device device;
  /// See Operands.
  std::vector<Array> qkv;
  Settings settings{};
  Shape batch;
  int64_t sequences = 0;
  int64_t heads = 0;
  int64_t queries = 0;
  /// Those of a row of the block table, if there is one.
  int64_t slots = 0;
  /// None of q, k and v has an axis of heads.
  bool is_headless = false;

  DType dtype() const { return qkv[0].dtype(); }
  /// The user's shape for an array that has these axes after its heads.
  Shape shape_with(const Shape& last) const;
  /// The shape of an Op's result, and that result as (sequences, heads, positions, size).
  Shape result_shape(int64_t positions, int64_t size) const;
  Array by_heads(const graph::Ref& result) const;
  /// Checks that `x` broadcasts to the batch and then `rest`. Gives it one axis of sequences, and no stride of 0.
  Array flattened(std::string_view name, const Array& x, const Shape& rest, std::string_view advice) const;
  /// The same for integers, as int64.
  Array integers(std::string_view name, const Array& x, const Shape& rest, std::string_view advice) const;
  /// Arranges `x` as (sequences, heads, positions, size), contiguous along the last axis.
  static Array arranged(const Array& x, const Shape& batch);

  /// (sequences, heads, queries, keys), where any size may be 1.
  std::optional<Array> mask(int64_t keys) const;
  /// (sequences, heads, 1), in the dtype of the sums.
  std::optional<Array> sinks() const;
};

/// Gathers the operands of an Op.
class OperandList {
 public:
  OperandList() { operands_.reserve(4); }

  /// Broadcasts `x` to `shape`, and returns its number.
  int add(const Array& x, const Shape& shape);
  int add(const Array& x);
  int add(const std::optional<Array>& x, const Shape& shape) { return x ? add(*x, shape) : -1; }
  Spans<Bound> add(const Spans<KeyPosition>& spans, const Shape& shape);

  std::vector<graph::Ref> record(graph::Op op, const graph::Checks& further) &&;

 private:
  std::vector<graph::Ref> operands_;
};

}  // namespace isobit::ops::attention
