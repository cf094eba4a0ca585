#pragma once

#include <array>
#include <span>

#include "mma/orders.h"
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

  /// Null for the tree order.
  const mma::Order* order;
  double scale;
  Bound key_start{};
  Bound key_stop{};
  Bound query_start{};

  /// The first operands are the queries, the keys and the values. Each is (sequences, heads, positions, size), and is
  /// contiguous along the last. The result is (sequences, queries, heads, value size).
  void operator()(Plan& plan, std::span<const Tensor> operands, std::span<const Tensor> results) const;
};

}  // namespace isobit::ops
