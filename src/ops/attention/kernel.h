#pragma once

#include "block/chains.h"
#include "fusion/job.h"

namespace isobit::fusion {

/// All that the code depends on. Sizes are powers of two.
struct AttentionForm {
  DType dtype;
  bool is_hopper;
  /// Rows of keys and of values are whole, aligned vectors.
  bool is_even;
  /// A bit for each bound that is an array.
  std::uint8_t bound_arrays;
  /// No less than those of the operands.
  int head_size;
  int value_size;
  /// See block::RunTotals.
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
  static_assert(fan * fan == block::product_run);

  /// Padding spreads a GPU's stores over the banks.
  int pitch(bool is_gpu) const { return rows + (is_gpu && rows > lanes ? lanes : 0); }
  int scratch_bytes(bool is_gpu) const {
    return (kept_runs * block::product_run * pitch(is_gpu) + (head_size + fan + 1) * rows) * itemsize(widened(dtype));
  }
};

void build_attention(JobBody& job, AttentionForm form);

}  // namespace isobit::fusion
