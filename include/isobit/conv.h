#pragma once

#include <cstdint>
#include <optional>

#include "isobit/array.h"
#include "isobit/ordering.h"

// docs/convolution.md defines every result. Arrays are (batch, channels, spatial...), with 1 to 3 spatial axes.
namespace isobit::nn {

/// Each list has a number for each spatial axis, or one for all.
struct ConvOptions {
  Shape stride{1};
  /// The zeros before each axis, and by default after it too.
  Shape padding{0};
  std::optional<Shape> end_padding{};
  Shape dilation{1};
  std::int64_t groups = 1;
  /// It then spreads each element over a window, and the weight is (in channels, out channels / groups, taps...).
  bool transposed = false;
  /// What a transposed convolution's result gains at the end of each axis.
  Shape output_padding{0};
  Ordering ordering = Ordering::tree;
};

/// The weight is (out channels, in channels / groups, taps...), and the bias has a number for each out channel.
Array conv(const Array& x, const Array& weight, const std::optional<Array>& bias = {}, const ConvOptions& options = {});

/// These take the gradient of a convolution's result, its other operand, and the shape of the one that is wanted.
Array conv_input_gradient(const Array& gradient, const Array& weight, const Shape& input_shape,
                          const ConvOptions& options = {});
Array conv_weight_gradient(const Array& gradient, const Array& x, const Shape& weight_shape,
                           const ConvOptions& options = {});

}  // namespace isobit::nn
