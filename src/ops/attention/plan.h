#pragma once

#include <array>

#include "fusion/job.h"
#include "layout/view.h"

namespace isobit::fusion {

inline constexpr int64_t most_head_size = 1024;
inline constexpr int64_t most_attention_length = 1 << 30;

/// The job reads the queries, the keys, the values, and each bound that has a view. It writes a row-major
/// (sequences, queries, heads, value size).
struct Attention {
  /// A number, or int64 with an element for each sequence.
  struct Bound {
    int64_t number = 0;
    std::optional<layout::View> view{};
  };
  enum BoundNumber : std::uint8_t { key_start, key_stop, query_start };

  DType dtype;
  bool is_hopper;
  /// Queries, keys and values, in their buffers: (sequences, heads, positions, size), contiguous along the last.
  std::array<layout::View, 3> operands;
  std::array<Bound, 3> bounds;
  double scale;
};

Job attend(const Attention& attention, const Target& target);

}  // namespace isobit::fusion
