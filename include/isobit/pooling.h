#pragma once

#include <cstdint>
#include <optional>

#include "isobit/array.h"

// An array is (batch, channels, spatial...), with 1 to 3 spatial axes. A list of sizes has one number for each of
// those, or one for all. A backward function gives the gradient of the input from that of the result. docs/pooling.md
// defines every result.
namespace isobit::nn {

/// Windows that slide over the spatial axes.
struct Windows {
  Shape kernel_size;
  /// By default it is the kernel size.
  Shape stride{};
  Shape padding{0};
  Shape dilation{1};
  /// Keeps a last window that runs past the padding, unless it would start after the last element.
  bool ceil_mode = false;
};

struct Pooled {
  Array result;
  /// The row-major position of each maximum among the spatial axes, as int64.
  Array indices;
};

/// The last NaN of each window, or else the first of its greatest elements.
Array max_pool(const Array& x, const Windows& windows);
Pooled max_pool_with_indices(const Array& x, const Windows& windows);
Array max_pool_backward(const Array& gradient, const Array& indices, const Shape& input_shape, const Windows& windows);

struct AvgPoolOptions {
  bool count_include_pad = true;
  /// What each sum is divided by, in place of its count.
  std::optional<std::int64_t> divisor_override{};
};
/// The windows take no dilation.
Array avg_pool(const Array& x, const Windows& windows, const AvgPoolOptions& options = {});
Array avg_pool_backward(const Array& gradient, const Shape& input_shape, const Windows& windows,
                        const AvgPoolOptions& options = {});

/// Of m windows over n elements, window i runs from ⌊i·n / m⌋ to below ⌈(i + 1)·n / m⌉.
Array adaptive_max_pool(const Array& x, const Shape& output_size);
Pooled adaptive_max_pool_with_indices(const Array& x, const Shape& output_size);
Array adaptive_max_pool_backward(const Array& gradient, const Array& indices, const Shape& input_shape);
Array adaptive_avg_pool(const Array& x, const Shape& output_size);
Array adaptive_avg_pool_backward(const Array& gradient, const Shape& input_shape);

/// `samples` is (batch, channels, spatial axes). Its numbers, from 0 to below 1, place each plane's windows.
Pooled fractional_max_pool(const Array& x, const Shape& kernel_size, const Shape& output_size, const Array& samples);
Array fractional_max_pool_backward(const Array& gradient, const Array& indices, const Shape& input_shape);

/// The elements of each window, as (batch, channels · elements of a window, windows). Padding is zeros.
Array unfold(const Array& x, const Windows& windows);
/// Adds such windows up where they lie. Each of `fold` and `unfold` is the other's backward function.
Array fold(const Array& columns, const Shape& output_size, const Windows& windows);

}  // namespace isobit::nn
