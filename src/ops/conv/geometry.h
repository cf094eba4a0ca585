#pragma once

#include <string_view>

#include "isobit/conv.h"

namespace isobit::ops {

/// One spatial axis of a convolution. Tap t of position p lies at p · stride + t · dilation − padding in the image.
struct ConvAxis {
  int64_t size;
  int64_t positions;
  int64_t taps;
  int64_t stride;
  int64_t padding;
  int64_t dilation;
};

/// A convolution slides windows over an *image*, and gives a *feature* for each position and filter. A transposed one
/// goes from the features to the image. The weight is (filters, channels / groups, taps...) either way.
struct ConvGeometry {
  /// Checks the shapes and the options. Errors name `op`.
  ConvGeometry(std::string_view op, const Shape& input, const Shape& weight, const nn::ConvOptions& options);

  Shape image_shape() const { return shape_of(channels, &ConvAxis::size); }
  Shape feature_shape() const { return shape_of(filters, &ConvAxis::positions); }

  int64_t samples;
  int64_t groups;
  /// These two count within a group.
  int64_t channels;
  int64_t filters;
  SmallVector<ConvAxis> axes;

 private:
  Shape shape_of(int64_t per_group, int64_t ConvAxis::* size) const;
};

}  // namespace isobit::ops
