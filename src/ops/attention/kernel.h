#pragma once

#include "block/chains.h"
#include "ops/kernel_builder.h"

namespace isobit::ops {

inline constexpr int64_t most_head_size = 1024;
inline constexpr int64_t most_attention_length = 1 << 30;

struct Attention {
  /// A position among the keys: a number, or an int64 operand with an element for each sequence.
  struct Bound {
    int64_t number = 0;
    int operand = -1;
  };

  /// It is null for the tree order.
  const mma::Order* order;
  double scale;
  Bound key_start{};
  Bound key_stop{};
  Bound query_start{};

  /// The first operands are the queries, the keys and the values. Each is (sequences, heads, positions, size), and is
  /// contiguous along the last. The result is (sequences, queries, heads, value size).
  void operator()(Plan& plan, Tensors operands, Tensors results) const;
};

/// How the kernel cuts its work. Sizes are powers of two.
struct AttentionForm {
  block::MatmulOrder order;
  /// Rows of keys and of values are whole, aligned vectors.
  bool is_even;

  /// These are the operands' sizes, rounded up.
  int head_size;
  int value_size;
  /// See block::RunPartials.
  int levels;
  /// A group's queries, and how many make a vector.
  int rows;
  int lanes;
  int kept_runs;
  /// A thread scores this many keys at once, and loads this many elements of each.
  int keys;
  int key_step;
  /// It then weighs values for this many queries, in vectors of these lanes.
  int value_rows;
  int value_vectors;
  int value_lanes;
  int value_step;

  /// A run's keys are folded in two stages, of this many each.
  static constexpr int fan = 16;
  static_assert(fan * fan == block::matmul_run);

  /// Padding spreads a GPU's stores over the banks.
  int pitch(bool is_gpu) const { return rows + (is_gpu && rows > lanes ? lanes : 0); }
  int scratch_bytes(bool is_gpu) const {
    return (kept_runs * block::matmul_run * pitch(is_gpu) + (head_size + fan + 1) * rows) *
           itemsize(widened(order.dtype));
  }
};

struct AttentionKernel {
  /// The queries, the keys or the values.
  struct Heads {
    int memory;
    Argument offset;
    Argument sequence_stride;
    Argument head_stride;
    Argument position_stride;
  };
  /// With no memory, `offset` is the bound itself.
  struct Bound {
    int memory = -1;
    Argument offset{};
    Argument stride{};
  };
  struct Sizes {
    Argument heads;
    Argument heads_per_key;
    /// The heads of all the sequences.
    Argument matrices;
    Argument queries;
    Argument keys;
    Argument head_size;
    Argument value_size;
  };

  AttentionForm form;
  Sizes sizes;
  Argument scale;
  Heads q;
  Heads k;
  Heads v;
  Bound key_start;
  Bound key_stop;
  Bound query_start;
  int out;

  void build(KernelBuilder& builder) const;
};

}  // namespace isobit::ops
