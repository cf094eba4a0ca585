#pragma once

#include "ops/kernel_builder.h"

// The variance of integers, from exact sums: (N·Σx² - (Σx)²) / (N·divisor), rounded once.
namespace isobit::ops {

/// One of the sums. An element is made unsigned by an offset, which leaves the variance alone, and is cut into halves
/// of 32 bits. The sum is of some bits of a half, or of the product of two halves.
struct VarianceTerm {
  int half;
  /// -1 for a term of Σx.
  int other_half;
  int first_bit;
};

/// How many bits each term takes, so that the sum of `count` of them fits in uint64.
constexpr int variance_term_bits(int64_t count) {
  return count <= int64_t{1} << 32 ? 32 : count <= int64_t{1} << 48 ? 16 : 8;
}
std::vector<VarianceTerm> variance_terms(int element_bits, int term_bits);

struct VarianceFromSums {
  int element_bits;
  /// How many elements each variance is taken over.
  int64_t count;
  /// It is positive and finite.
  double divisor;
  /// It is a real float.
  DType dtype;
  bool takes_root;

  /// Its operand has a row of sums for each term. The results are `widened(dtype)`, ready for a cast to `dtype`.
  void operator()(Plan& plan, Tensors operands, Tensors results) const;
};

}  // namespace isobit::ops
