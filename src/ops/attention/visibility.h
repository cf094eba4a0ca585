#pragma once

#include "ops/attention/inputs.h"

namespace isobit::ops::attention {

/// Turns positions, offsets, a block table and a mask into the spans that kernels read. It does so with array ops, on
/// the device. Each bound is a number, or broadcasts to (sequences, heads, rows).
class Visibility {
 public:
  explicit Visibility(const Inputs& inputs);

  /// The slots that the kernels see. The rows of a block table for packed sequences lie end to end.
  int64_t keys = 0;
  std::optional<Array> mask;
  /// (sequences, pages), with every entry in range.
  std::optional<Array> block_table;
  /// Those of the offsets and of the block table.
  graph::Checks checks;

  const Spans<KeyPosition>& of_queries() const { return *of_queries_; }
  /// `has_gradient` says which queries have an incoming gradient that is not all zeros.
  Spans<KeyPosition> of_keys(const Array& has_gradient) const;
  /// Dropout's word for slot 0, for each query. It is absent without dropout.
  std::optional<Array> seeds() const;

 private:
  /// A sequence's real keys are in [start, stop). See Spans for the others. Each is (sequences, packed ones) at first.
  struct Positions {
    KeyPosition start;
    KeyPosition stop;
    KeyPosition evicted;
    KeyPosition place;
  };
  /// Where each packed sequence starts and ends, on one of the two axes.
  struct Packing {
    Array starts;
    Array ends;
  };
  /// What a mask lets each of its rows see.
  struct Survey {
    Array first;
    Array stop;
    Array has_holes;
    Array granules;
  };

  Array as_array(const KeyPosition& position) const;
  Array numbers(int64_t count) const;
  KeyPosition position(std::string_view name, const std::optional<KeyPosition>& given, int64_t usual) const;
  Packing packing(std::string_view name, const Array& offsets, int64_t size);
  void read_positions();
  void read_block_table();
  /// For each of `count` rows, which packed sequence it is in, and whether it is in any.
  std::pair<Array, Array> find_sequences(const Packing& packing, int64_t count) const;
  Array of_rows(const KeyPosition& of_sequences, const std::optional<Array>& found) const;
  /// The columns run along this axis of the mask.
  Survey survey(int axis, int64_t columns) const;
  void find_origins(const Survey& seen);
  void find_spans();

  const Inputs& inputs_;
  int64_t before_;
  int64_t after_;
  /// How many sequences are packed in each row of the batch.
  int64_t packed_ = 1;
  std::optional<Packing> packed_queries_;
  std::optional<Packing> packed_keys_;
  Positions positions_;
  /// Where a mask says that each query's sequence starts, and each slot's.
  std::optional<Array> query_origins_;
  std::optional<Array> key_origins_;
  std::optional<Spans<KeyPosition>> of_queries_;
};

}  // namespace isobit::ops::attention
