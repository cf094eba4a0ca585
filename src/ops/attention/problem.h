#pragma once

#include <array>

#include "graph/op.h"
#include "mma/orders.h"

// The two Ops of attention, after their inputs have been checked and arranged. docs/attention.md defines the results.
//
// A pass pairs each of its *rows* with *columns*. The forward pass and the queries' gradient have queries as rows and
// keys as columns. The gradients of the keys and the values have them the other way round.
namespace isobit::ops::attention {

inline constexpr int64_t most_head_size = 1024;
inline constexpr int64_t most_length = 1 << 30;
/// Further than any two slots are apart.
inline constexpr int64_t unlimited = int64_t{1} << 40;
/// The step between the words that dropout mixes for neighbouring keys.
inline constexpr std::uint32_t dropout_step = 0x9e3779b9;
/// A row of a mask is summed up in this many parts, each of 2^granule_bits(columns) columns.
inline constexpr int granule_count = 32;
constexpr int granule_bits(int64_t columns) { return floor_log2(ceil_pow2(ceil_div(columns, granule_count))); }

/// A number, or an int64 operand of the shape (sequences, heads, rows).
struct Bound {
  int64_t number = 0;
  int operand = -1;
};

/// Which columns each row sees, apart from the holes of a mask. `Number` is a Bound, or what stands for one.
template <class Number>
struct Spans {
  /// It sees none outside [start, stop), and its sequence began `evicted` columns before `start`.
  Number start;
  Number stop;
  Number evicted;
  /// Row i stands at column place + i, and sees at most so many columns before and after that one.
  Number place;
  Number before;
  Number after;
  /// Rows outside this range see nothing.
  Number first_row;
  Number row_stop;
  /// Whether the mask hides or biases a column between the row's first and last, and a bit for each granule in which
  /// the row sees one.
  Number has_holes;
  Number granules;

  auto converted(const auto& f) const -> Spans<decltype(f(start))> {
    return {f(start), f(stop),      f(evicted),  f(place),     f(before),
            f(after), f(first_row), f(row_stop), f(has_holes), f(granules)};
  }
};

/// What the passes read. `Operand` is the number of an Op's operand, or what stands for that.
template <class Operand>
struct Operands {
  /// Each is (sequences, heads, positions, size), and is contiguous along the last axis. With a block table, the keys
  /// and the values have pages in place of sequences.
  Operand q;
  Operand k;
  Operand v;
  Operand gradient;
  /// (sequences, heads, queries, keys)
  Operand mask;
  /// (sequences, pages), of int32 in range.
  Operand block_table;
  /// These are (sequences, heads, queries). The last two are for the backward pass; see Formula::gradient.
  Operand sinks;
  Operand seeds;
  Operand lse;
  Operand delta;

  auto converted(const auto& f) const -> Operands<decltype(f(q))> {
    return {f(q), f(k), f(v), f(gradient), f(mask), f(block_table), f(sinks), f(seeds), f(lse), f(delta)};
  }
};

struct Settings {
  /// It is null for the tree order.
  const mma::Order* order;
  double scale;
  /// Each is 0 where it is not used.
  double softcap;
  double dropout;
  /// No sequence has more.
  int64_t most_keys;
  bool is_packed;
  /// The results are (sequences, positions, heads, size), as the layers around attention want them. Otherwise the heads
  /// come before the positions.
  bool has_heads_together;
};

/// Finds the slots at which a sequence may start: those with no row of a mask that sees columns both before the slot
/// and from it on. Its operands are where each row's columns start and stop, as (matrices, rows). Its result is
/// (matrices, slots), with each such slot's own number, and 0 for the others.
struct FindCuts {
  void operator()(runtime::Plan& plan, graph::Tensors given, graph::Tensors results) const;
};

/// After the result may come the log-sum-exp, which is (sequences, heads, queries).
struct Forward {
  Settings settings;
  Operands<int> operands;
  Spans<Bound> spans;

  void operator()(runtime::Plan& plan, graph::Tensors given, graph::Tensors results) const;
};

/// Its first results are the gradients of q, k and v, each for every query head. That of the mask may follow, and
/// starts as zeros.
struct Backward {
  Settings settings;
  Operands<int> operands;
  Spans<Bound> of_queries;
  Spans<Bound> of_keys;

  void operator()(runtime::Plan& plan, graph::Tensors given, graph::Tensors results) const;
};

}  // namespace isobit::ops::attention
