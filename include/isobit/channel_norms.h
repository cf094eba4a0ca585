#pragma once

#include <cstdint>
#include <optional>

#include "isobit/array.h"

// Norms of arrays of (batch, channels, spatial...). A weight or a bias has one element for each channel. If the
// channels of x lie innermost in memory, so do those of the result.
namespace isobit::nn {

/// In float32 for 16-bit floats. The variance has no correction.
struct Statistics {
  Array mean;
  Array variance;
};

/// `mean` and `var` of each channel, over the batch and all positions.
Statistics batch_statistics(const Array& x);

struct BatchNormOptions {
  double eps = 1e-5;
  /// By default, the `batch_statistics` of x.
  std::optional<Statistics> statistics{};
};
/// ((x - mean) · rsqrt(variance + eps)) · weight + bias.
Array batch_norm(const Array& x, const std::optional<Array>& weight = {}, const std::optional<Array>& bias = {},
                 const BatchNormOptions& options = {});

struct GroupNormOptions {
  double eps = 1e-5;
};
/// The same formula. Each sample has a mean and a variance for each of `groups` equal runs of channels.
Array group_norm(const Array& x, std::int64_t groups, const std::optional<Array>& weight = {},
                 const std::optional<Array>& bias = {}, const GroupNormOptions& options = {});

}  // namespace isobit::nn
